"""Answers every question of --data, and prints exact match, F1, BLEU and loss as JSON.

longloom gpt2_qa evaluate --workdir runs/faq --data test.csv --predictions answers.jsonl
"""

import json

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, write_atomically
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import ThrottledLog, log
from longloom.common.base.remote import local
from longloom.common.base.sources import ENCODING_FLAG
from longloom.common.cli.generate import DATA_FLAG
from longloom.common.hardware import explain_out_of_memory
from longloom.common.language import generation
from longloom.common.language.sampling import Sampling
from longloom.common.parallel.meshes import place_parameters
from longloom.datasets.pairs import open_pairs
from longloom.datasets.qa.files import READING_FLAGS, PairReading
from longloom.gpt2_qa.examples import Examples
from longloom.gpt2_qa.generate import DECODING_FLAGS, sampling_from_flags
from longloom.gpt2_qa.load import LOADING_FLAGS, PairModel, load_from_flags
from longloom.gpt2_qa.metrics import answer_scores
from longloom.gpt2_qa.scoring import Scorer

FLAGS = [
    DATA_FLAG,
    *LOADING_FLAGS,
    Flag(
        "predictions", str, "A new file for each source, prediction and references, as JSON Lines."
    ),
    *READING_FLAGS,
    ENCODING_FLAG,
    *DECODING_FLAGS,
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
) -> dict[str, float]:
    """Pairs with one source are one question with several references. The default is greedy."""
    output = None if predictions is None else local(predictions)
    require(not (output and output.exists()), f"{output} already exists. Name another file.")
    store, references = open_pairs(data, model.tokenizer, reading), dict[str, list[str]]()
    for texts in store.texts():
        source, target = texts[model.config.data.sides]
        references.setdefault(source, []).append(target)
    answers = _answer(model, list(references), max_tokens, sampling, batch_size)
    if output:
        records = (
            {"source": s, "prediction": answers[s], "references": references[s]} for s in references
        )
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        write_atomically(output, "".join(lines).encode(errors="surrogateescape"))
    scores = answer_scores([answers[source] for source in references], list(references.values()))
    log.info(f"BLEU is {scores['bleu']:.2f}. Computing the loss of all {len(store):,} pairs.")
    scorer = Scorer(model.abstract_model, model.mesh, Examples.whole(store, model.config, data))
    with explain_out_of_memory("Lower --mesh."):
        loss = scorer(place_parameters(model.parameters, model.abstract_model, model.mesh))
    return {"pairs": len(store), "sources": len(references), **scores, **loss}


def _answer(
    model: PairModel,
    sources: list[str],
    max_tokens: int | None,
    sampling: Sampling | None,
    batch_size: int,
) -> dict[str, str]:
    # Sources of like length need little padding, and their answers end at about the same time.
    prompts, sampling = sorted(sources, key=len), sampling or Sampling(temperature=0)
    answers, progress = {}, ThrottledLog()
    for source, answer in generation.whole(model, prompts, max_tokens, sampling, 1, batch_size):
        answers[source] = answer
        progress.tell(f"Answered {len(answers):,} of {len(sources):,}.")
    return answers


def main(flags: Flags) -> None:
    sampling, reading = sampling_from_flags(flags), PairReading.from_flags(flags)
    metrics = evaluate(
        load_from_flags(flags),
        flags.data,
        sampling=sampling,
        max_tokens=flags.max_tokens,
        batch_size=flags.batch_size,
        reading=reading,
        predictions=flags.predictions,
    )
    print(json.dumps(metrics))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
