"""Cached, batched decoding against recomputation in NumPy."""

import dataclasses
import itertools

import numpy as np
import pytest

from longloom.common.hardware import Hardware
from longloom.common.language.drafts import find_draft
from longloom.common.language.sampling import Request, Sampler, Sampling
from longloom.common.nn.parameters import parameters_of
from longloom.gpt2_qa.chats import Separated
from longloom.gpt2_qa.generate import without_repeats
from longloom.gpt2_qa.load import PairModel
from longloom.gpt2_qa.model import abstract_model
from longloom.gpt2_qa.presets import preset
from longloom.tokenize.plain_ids import PlainIds
from tests.gpt2_qa.small import SMALL, build, plain_logits

CONFIG = dataclasses.replace(SMALL, vocab_size=5)
END, SEPARATOR = 0, 4
PROMPTS = [np.random.default_rng(n).integers(1, 4, n) for n in (1, 2, 5, 9, 17, 20, 31, 60)]


@pytest.fixture(scope="module")
def model():
    tokenizer = PlainIds(5)
    tokenizer.encode = lambda text: np.array([int(x) for x in text], np.int32)
    tokenizer.decode = lambda ids: "".join(map(str, ids)).encode()
    tokenizer.separator_id, tokenizer.barred_ids = SEPARATOR, (SEPARATOR,)
    parameters = parameters_of(build(CONFIG))
    return PairModel(
        config=dataclasses.replace(preset("tiny"), model=CONFIG),
        chat=Separated(tokenizer, None, ()),
        abstract_model=abstract_model(CONFIG),
        network=abstract_model(CONFIG).bind,
        parameters=parameters
        | {
            "words": 0.2 * parameters["words"],
            "positions": 3 * parameters["positions"],
            "final_norm.bias": 0.2 * parameters["words"][END],
        },
        tokenizer=tokenizer,
        mesh=Hardware().build_mesh(0),
        step=0,
        trained_length=64,
        position_limit=64,
        start_token=False,
        left_padding=True,
        output_tables=["words"],
    )


def answers(model, max_tokens, **options):
    requests = [Request(*model.frame(model.tokenizer.to_text(x), max_tokens), 0) for x in PROMPTS]
    bursts = list(Sampler(model, Sampling(temperature=0, **options)).stream(requests))
    return [[i for burst in bursts for i in burst[row]] for row in range(len(PROMPTS))]


def logits_after(model, prompt, answer):
    return plain_logits(
        model.abstract_model.bind(model.parameters), [*prompt[:31], SEPARATOR, *answer]
    )


@pytest.mark.parametrize("least", [0, 1, 3])
def test_greedy_decoding_equals_recomputation(model, least):
    found = answers(model, None, min_tokens=least)
    for prompt, answer in zip(PROMPTS, found, strict=True):
        expected = []
        while len(expected) < 32 and END not in expected:
            first = int(len(expected) < least)
            expected.append(
                first + logits_after(model, prompt, expected)[-1, first:SEPARATOR].argmax()
            )
        assert answer == [i for i in expected if i != END]
    assert min(map(len, found)) == least < max(map(len, found))


def test_enough_beams_find_the_best_of_all_answers(model):
    def score(prompt, answer):
        logits = logits_after(model, prompt, answer[:-1])[-len(answer) :]
        return (logits[range(len(answer)), answer] - np.log(np.exp(logits).sum(-1))).mean()

    every = [[*a, END][:4] for n in (2, 3, 4) for a in itertools.product((1, 2, 3), repeat=n)]
    best = [[i for i in max(every, key=lambda a: score(p, a)) if i != END] for p in PROMPTS]
    assert answers(model, 4, min_tokens=2) != best
    assert answers(model, 4, beams=120, min_tokens=2) == best


def test_dropping_repeats_keeps_a_short_last_piece():
    assert without_repeats("晴れ。雨。晴れ。雪") == "晴れ。雨。雪"


@pytest.mark.parametrize("least", [0, 3, 32])
def test_drafts_change_no_answer_and_save_passes(model, least):
    assert answers(model, None, min_tokens=least, draft_tokens=5) == answers(
        model, None, min_tokens=least
    )
    sampler = Sampler(model, Sampling(temperature=0, min_tokens=30, draft_tokens=5))
    counts = [len(ids) for (ids,) in sampler.stream([Request(PROMPTS[5], 30, 0)])]
    assert sum(counts) == 30
    assert min(counts) == 1 < max(counts)


def test_a_draft_is_what_followed_the_longest_match_most_lately():
    assert find_draft([1, 2, 3, 4, 5, 6, 9, 3, 4, 7, 1, 2, 3, 4], 3) == [5, 6, 9]
    assert find_draft([3, 4, 5, 3, 4, 7, 3, 4], 5) == [7, 3, 4, 7, 3]
    assert find_draft([1, 2, 3, 2], 3) == find_draft([1], 3) == []


@pytest.mark.parametrize("rows", [1, 3])
def test_rows_get_the_same_answers_from_transposed_kernels(model, monkeypatch, rows):
    request = [Request(prompt, 20, 0) for prompt in PROMPTS[3 : 3 + rows]]
    greedy = Sampling(temperature=0, min_tokens=20)
    expected = list(Sampler(model, greedy).stream(request))
    monkeypatch.setattr("longloom.common.language.weights._LARGE_MATRIX", 0)
    sampler = Sampler(model, greedy)
    assert list(sampler.stream(request)) == expected
    assert sampler._parameters["blocks.0.up.full.kernel"].values.shape == (64, 16)
