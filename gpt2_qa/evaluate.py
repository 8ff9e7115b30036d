"""Answers every question of --data, and prints exact match, F1, BLEU and loss as JSON.

longloom gpt2_qa evaluate --workdir runs/faq --data test.csv --predictions answers.jsonl
"""

import json
import statistics
from typing import Any

from longloom.common.base.buckets import locate
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, write_atomically
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import ThrottledLog, log
from longloom.common.cli.evaluate import run_evaluate
from longloom.common.cli.family import Arguments
from longloom.common.cli.generate import DECODING_FLAGS, sampling_from_flags
from longloom.common.cli.load import QUANTIZE_FLAG
from longloom.common.hardware import explain_out_of_memory
from longloom.common.language.generation import generate
from longloom.common.language.sampling import Sampling
from longloom.datasets.pairs import open_pairs
from longloom.datasets.qa.files import PairReading
from longloom.gpt2_qa.chats import Turns
from longloom.gpt2_qa.choices import Choices, choices_from_flags, wants_choices
from longloom.gpt2_qa.examples import Examples, directed, references_of
from longloom.gpt2_qa.family import GPT2_QA
from longloom.gpt2_qa.generate import ANSWERING_FLAGS
from longloom.gpt2_qa.load import PairModel
from longloom.gpt2_qa.metrics import answer_scores
from longloom.gpt2_qa.scoring import PairScorer

FLAGS = [
    Flag("predictions", str, "A new JSON Lines file of each source, prediction and references."),
    QUANTIZE_FLAG,
    *DECODING_FLAGS,
    *ANSWERING_FLAGS,
]


def evaluate(
    model: PairModel,
    data: PathLike,
    *,
    sampling: Sampling | None = None,
    max_tokens: int | None = None,
    batch_size: int = 32,
    reading: PairReading | None = None,
    predictions: PathLike | None = None,
    choices: Choices | None = None,
) -> dict[str, float]:
    """Pairs with one source are one question with several references. The default is greedy."""
    output = None if predictions is None else locate(predictions)
    require(not (output and output.exists()), f"{output} already exists. Name another file.")
    store = open_pairs(data, model.tokenizer, reading)
    references = references_of(directed(store, model.config))
    records: dict[Turns, dict[str, Any]]
    if choices:
        if missing := choices.count_missing(references.values()):
            log.warning(
                f"{data}: {missing:,} of {len(references):,} questions expect an answer that is "
                "not among the choices, so they count as wrong."
            )
        records = {prompt: choices.choose(prompt).record(fallback="") for prompt in references}
    else:
        answered = _answer(model, list(references), max_tokens, sampling, batch_size)
        records = {prompt: {"text": answer} for prompt, answer in answered.items()}
    answers = {prompt: record.pop("text") for prompt, record in records.items()}
    if output:
        rows = (
            {"source": x[-1].text, "prediction": answers[x], "references": own, **records[x]}
            for x, own in references.items()
        )
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        write_atomically(output, "".join(lines).encode(errors="surrogateescape"))
    scores = answer_scores([answers[source] for source in references], list(references.values()))
    if choices:
        scores["abstained"] = 100 * statistics.fmean(x["abstained"] for x in records.values())
    log.info(f"BLEU is {scores['bleu']:.2f}. Computing the loss of all {len(store):,} pairs.")
    examples = Examples.whole(store, model.config, data, model.chat)
    scorer = PairScorer(model.abstract_model, model.mesh, examples)
    with explain_out_of_memory("Lower --mesh."):
        loss = scorer.loss(model.parameters)
    return {"pairs": len(store), "sources": len(references), **scores, **loss}


def _answer(
    model: PairModel,
    sources: list[Turns],
    max_tokens: int | None,
    sampling: Sampling | None,
    batch_size: int,
) -> dict[Turns, str]:
    # Sources of like length need little padding, and their answers end at about the same time.
    prompts = sorted(sources, key=lambda turns: sum(len(turn.text) for turn in turns))
    progress = ThrottledLog()
    answers = generate(
        model,
        prompts,
        max_tokens=max_tokens,
        sampling=sampling or Sampling(temperature=0),
        batch_size=batch_size,
        on_piece=lambda piece: progress.tell(f"Answered {piece.number:,} of {len(sources):,}."),
    )
    return dict(zip(prompts, answers, strict=True))


def _arguments(flags: Flags) -> Arguments:
    return {
        "flags": flags,
        "sampling": sampling_from_flags(flags),
        "reading": PairReading.from_flags(flags),
        **flags.pick("max_tokens", "batch_size", "predictions"),
    }


def _with_choices(model: PairModel, data: PathLike, flags: Flags, **options: Any) -> Any:
    choices = choices_from_flags(model, flags) if wants_choices(flags) else None
    return evaluate(model, data, choices=choices, **options)


if __name__ == "__main__":
    run_evaluate(GPT2_QA, __doc__, _with_choices, FLAGS, _arguments)
