"""Tells whether training has worked: the answers to some questions, before it and after."""

import dataclasses
from typing import Any

import numpy as np

from longloom.common.base.flags import write_result
from longloom.common.base.logs import log
from longloom.common.language.generation import generate
from longloom.common.language.sampling import Sampling
from longloom.common.runs.metrics import ANSWERS, ANSWERS_FILE
from longloom.common.runs.run_folder import RunFolder
from longloom.gpt2_qa.examples import directed, references_of
from longloom.gpt2_qa.load import PairModel, load
from longloom.gpt2_qa.metrics import exact_match, is_exact
from longloom.gpt2_qa.task import PairTask

_QUESTIONS, _SHOWN, _SHOWN_CHARACTERS = 32, 4, 200
_SPARE_TOKENS = 16


def review(task: PairTask, run: RunFolder) -> dict[str, Any]:
    """Asks the best checkpoint, and keeps the result in the run folder for the report."""
    dev, model = task.dev, load(run.path, hardware=task.hardware)
    exchanges = directed(dev.store, task.config)
    references = references_of(exchanges)
    every = list(dict.fromkeys(exchanges[i].prompt for i in dev.pairs[dev.chosen]))
    picks = np.linspace(0, len(every) - 1, min(len(every), _QUESTIONS)).astype(int)
    prompts = [every[i] for i in picks]
    expected = [references[prompt] for prompt in prompts]
    longest = max(len(model.tokenizer.encode(text)) for texts in expected for text in texts)
    log.info(
        f"Answering {len(prompts)} questions, with the weights from before training and after."
    )

    def answers(model: PairModel) -> list[str]:
        most, greedy = min(longest + _SPARE_TOKENS, model.usual_tokens), Sampling(temperature=0)
        return generate(model, prompts, max_tokens=most, sampling=greedy, batch_size=_QUESTIONS)

    after = answers(model)
    first = model.abstract_model.initialize(task.config.training.seed, task.first_parameters())
    before = answers(dataclasses.replace(model, parameters=first))
    record = {
        "step": model.step,
        "held_out": task.holds_out,
        "exact_match_before": exact_match(before, expected),
        "exact_match": exact_match(after, expected),
        "answers": [
            {"question": prompt[-1].text, "expected": texts[0], "before": old, "after": new}
            | {"is_exact": is_exact(new, texts)}
            for prompt, texts, old, new in zip(prompts, expected, before, after, strict=True)
        ],
    }
    ANSWERS.write(run.path / ANSWERS_FILE, record)
    return record


def print_review(record: dict[str, Any]) -> None:
    """Up to half of those shown are wrong answers, so that the user sees some if there are any."""
    answers = record["answers"]
    right, wrong = ([x for x in answers if x["is_exact"] == exact] for exact in (True, False))
    right = right[: max(_SHOWN // 2, _SHOWN - len(wrong))]
    for x in [*right, *wrong][:_SHOWN]:
        lines = {"Question": x["question"], "Expected": x["expected"], "Answer": x["after"]}
        write_result("".join(f"\n{name + ':':10}{_short(text)}" for name, text in lines.items()))
        write_result("\n")
    kind = "held-out questions" if record["held_out"] else "questions that it was trained on"
    write_result(
        f"\nExact match on {len(answers)} {kind}: {record['exact_match_before']:.0f}% before "
        f"training, {record['exact_match']:.0f}% after.\n"
    )


def _short(text: str) -> str:
    line = " ".join(text.split())
    return line[:_SHOWN_CHARACTERS] + ("…" if len(line) > _SHOWN_CHARACTERS else "")
