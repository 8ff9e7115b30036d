import types

import jax
import numpy as np
import pytest

from longloom.common.hardware import Hardware
from longloom.common.language.network import LanguageModel
from longloom.common.language.sampling import Request, Sampler, Sampling
from longloom.common.nn.parameters import parameters_of
from longloom.common.nn.rngs import RowRngs
from longloom.datasets.text.corpus import Corpus
from longloom.datasets.text.lanes import Lanes
from longloom.datasets.text.matches import Matches
from longloom.htrans.config import QUIRKS
from longloom.htrans.load import decoding_options
from longloom.htrans.model import abstract_model
from longloom.htrans.scoring import labelling, token_losses
from longloom.tokenize.plain_ids import PlainIds
from tests.htrans.small import EVERYTHING, WINDOW, build, read, tokens

LONG = {"segment": 4 * WINDOW, "unrolled_windows": 0}


@jax.jit
def step_by_step(model, ids):
    def step(cache, previous):
        return model.decode(previous, cache)[::-1]

    return jax.lax.scan(step, model.empty_cache(*ids.shape), ids.T)[1].swapaxes(0, 1)


@pytest.mark.parametrize(
    "changes",
    [
        EVERYTHING,
        EVERYTHING | {"memory_shift": True, "memory_threshold": 0.5},
        LONG | {"memory_layers": (0,), "memory_shift": True, "stack_window": -1},
        EVERYTHING | LONG | {"stack_window": 2 * WINDOW, "gate": "full", "layout": "dual"},
        LONG | {"memory_layers": (0,), "relative_positions": "rotary", "quirks": QUIRKS},
        LONG | {"absolute_positions": True, "relative_positions": "fourier"},
        {"cache": False, "normalize_keys": False, "recurrent_layers": (0,), "final_mlp_width": 5},
    ],
)
def test_decoding_equals_teacher_forcing(changes):
    model, ids = build(**changes), tokens(12 * WINDOW)
    np.testing.assert_allclose(step_by_step(model, ids), read(model, ids)[0], atol=1e-4)


@pytest.mark.parametrize("quirks", [(), QUIRKS], ids=["ours", "meliad"])
def test_after_long_prompts_the_sampler_takes_what_the_full_pass_likes_best(quirks):
    network = build(**EVERYTHING, quirks=quirks, tied_output=False)
    tokenizer = PlainIds(20)
    abstract = abstract_model(network.config)
    model = LanguageModel(
        abstract_model=abstract,
        network=abstract.bind,
        parameters=parameters_of(network),
        tokenizer=tokenizer,
        mesh=Hardware().build_mesh(0),
        step=0,
        **decoding_options(network.config),
    )
    prompts = [tokens(length, rows=1)[0] for length in (35, 50)]
    requests = [Request(prompt, 63 - len(prompt), 0) for prompt in prompts]
    bursts = list(Sampler(model, Sampling(temperature=0)).stream(requests))
    for row, prompt in enumerate(prompts):
        drawn = [i for burst in bursts for i in burst[row]]
        inputs = [0, *prompt, *drawn] if model.start_token else [*prompt, *drawn, 1]
        best = 1 + read(network, np.int32([inputs]))[0][0, :, 1:].argmax(axis=-1)
        first = len(prompt) - (not model.start_token)
        assert best[first : first + len(drawn)].tolist() == drawn
    assert len(bursts) == 2  # The first 32 tokens went in whole segments.


@pytest.mark.parametrize("quirks", [(), ("no_start_token",)])
def test_lanes_have_the_matches_that_decoding_finds(quirks):
    model, ids = build(matches=(1, 2), match_depth=2, quirks=quirks), tokens(41, rows=1) % 3 + 2
    dataset = types.SimpleNamespace(
        ends=np.array([42]), read=lambda a, b: np.append(ids, 1)[a:b], tokenizer=PlainIds(20)
    )
    corpus, context, found = Corpus.whole(dataset), model.empty_context(1), []
    matches = Matches(corpus, model.config.matching)
    for batch in Lanes(corpus, labelling(model.config), 1, None, matches):
        losses, _, context = jax.jit(token_losses_of)(model, context, batch)
        found.extend(losses[batch.scored])
    expected = jax.jit(type(model).score)(model, ids, ids > 0)[0, len(quirks) :]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def token_losses_of(model, context, batch):
    return token_losses(model, context, batch, RowRngs.fixed(1))
