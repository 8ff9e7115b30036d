"""Cached decoding against the full pass over what the writer would store."""

import jax
import numpy as np
import pytest

from longloom.common.language.generation import generate
from longloom.common.language.sampling import Sampling
from longloom.spout_lm.decoding import Decoder
from longloom.spout_lm.fill import fill
from longloom.spout_lm.load import load
from longloom.tokenize.controls import ControlTokenizer
from tests.spout_lm.small import build, logits_of, write_run
from tests.support.swe import small_swe


@pytest.mark.parametrize(
    ("prefix", "body_as_stored", "changes"),
    [
        ("", "猫#犬\n猫#", {}),
        ("犬。猫", "猫。犬\n猫#", {"spout": "uniform"}),
        (
            "犬。\n",
            "猫#犬\n猫#",
            {"spout": "uniform", "released_prefix": True, "released_positions": True},
        ),
    ],
)
def test_cached_decoding_equals_the_full_pass(tmp_path, prefix, body_as_stored, changes):
    ids = ControlTokenizer(small_swe(tmp_path))
    network, spout = (
        build(vocab_size=ids.vocab_size, **changes),
        np.ones(6, "f") if changes else None,
    )
    opening, body = [ids.start, *ids.encode(prefix)], [ids.segment, *ids.encode("猫。犬\n猫。")]
    stored = [ids.stop if c == "#" else ids.encode(c)[0] for c in body_as_stored]
    expected = logits_of(network, [*opening, ids.segment, *stored], len(opening), spout)

    decoder = Decoder(network, ids, spout)
    cache = jax.jit(decoder.prefill)(np.array([[-1, -1, *opening]]), decoder.empty_cache(1, 16))
    decode = jax.jit(decoder.decode)
    for token, logits in zip(body, expected[len(opening) :], strict=True):
        found, cache = decode(np.array([token]), cache)
        np.testing.assert_allclose(found[0], logits, atol=2e-4)


def test_a_likeliest_end_is_taken_and_a_repeat_id_is_spelled_out(tmp_path):
    ids = ControlTokenizer(small_swe(tmp_path))
    model = load(write_run(tmp_path / "run", ids.base, vocab_size=ids.vocab_size))
    model.parameters["words"] *= 0
    bias, hot = model.parameters["output_bias"], Sampling(temperature=50)
    bias[ids.end_id] = 9
    assert generate(model, ["猫"], max_tokens=9, samples=4, sampling=hot) == [""] * 4
    bias[ids.repeat], bias[[ids.padding, ids.stop]] = 20, 30
    assert generate(model, ["猫"], max_tokens=18, sampling=Sampling(temperature=0)) == ["猫" * 36]


@pytest.mark.parametrize("offset", [True, False])
def test_fill_reads_all_tokens_both_ways_under_a_spout(tmp_path, offset):
    run = write_run(tmp_path / "run", spout="onehot", released_prefix=True)
    model = load(run, changes={"data.mode": "mlm", "data.offset_masks": offset}).steered(2)
    found, ids = fill(model, "a[MASK]c"), model.tokenizer
    assert found["input_tokens"] == [99, ids.mask, 101]
    network = model.abstract_model.bind(model.parameters)
    logits = logits_of(network, [ids.start, *found["input_tokens"]], 99, np.eye(6)[2])[2 - offset]
    assert found["output_tokens"] == [99, 2 + logits[2:258].argmax(), 101]
    assert found["output_scores"][1] == pytest.approx(logits[2:258].max(), abs=1e-3)
    assert len(found["output_vector"]) == 2 * 16
    first = [fill(model, text, position=0)["output_vector"] for text in ("abc", "abd")]
    assert not np.allclose(*first)
