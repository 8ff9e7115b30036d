"""Trains on an FAQ of 60 rows, and asks it the same questions, reworded ones and off-topic ones.

./bazel run //benchmarks:faq -- --workdir runs/campsite

The FAQs are model-written. Settings were chosen on `gym` and `campsite`; `ferry` is for testing.
"""

import csv
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from longloom.common.base.flags import Flag, Flags, run_tool, write_json
from longloom.datasets.pairs import open_pairs
from longloom.gpt2_qa.choices import Choices
from longloom.gpt2_qa.evaluate import evaluate
from longloom.gpt2_qa.load import PairModel, load

FLAGS = [
    Flag("workdir", str, "The run folder, to train or to use again.", required=True),
    Flag("faq", str, "campsite, ferry or gym.", "campsite"),
    Flag("base_model", str, "What to start from.", "HuggingFaceTB/SmolLM2-135M-Instruct"),
]
FAQS = Path(__file__).parent / "faqs"
_UNRELATED = 20  # The other off-topic questions are about the place, but have no answer.
_MANY_ANSWERS = 1000


def seconds_among_many(model: PairModel, faq: Path, questions: list[str]) -> list[float]:
    pairs = itertools.islice(itertools.cycle(open_pairs(faq).texts()), _MANY_ANSWERS)
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "many.csv").open("w", newline="") as file:
            rows = ([question, f"{answer} ({i})"] for i, (question, answer) in enumerate(pairs))
            csv.writer(file).writerows([["question", "answer"], *rows])
        choices = Choices(model, Path(folder, "many.csv"))
    choices.warm_up()
    times = [time.perf_counter()]
    for question in questions:
        choices.choose(question)
        times.append(time.perf_counter())
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def main(flags: Flags) -> None:
    faq, reworded = (FAQS / f"{flags.faq}{suffix}.csv" for suffix in ("", "_reworded"))
    words = f"--base_model={flags.base_model}", f"--train={faq}", f"--workdir={flags.workdir}"
    command = sys.executable, "-P", "-m", "longloom.gpt2_qa.train", *words
    subprocess.run(command, stdout=sys.stderr, check=True)
    model = load(flags.workdir)
    choices = Choices(model, faq)
    off_topic = (FAQS / f"{flags.faq}_off_topic.txt").read_text().splitlines()
    abstains = [choices.choose(question).text is None for question in off_topic]
    chosen = evaluate(model, reworded, choices=choices)
    questions = [question for question, _ in open_pairs(reworded).texts()]
    seconds = seconds_among_many(model, faq, questions)
    figures = {
        "seen": evaluate(model, faq)["exact_match"],
        "reworded": evaluate(model, reworded)["exact_match"],
        "reworded_with_choices": chosen["exact_match"],
        "reworded_abstained": chosen["abstained"],
        "unrelated_abstained": 100 * statistics.fmean(abstains[:_UNRELATED]),
        "unanswered_abstained": 100 * statistics.fmean(abstains[_UNRELATED:]),
        "median_seconds": statistics.median(seconds),
        "most_seconds": max(seconds),
    }
    write_json(figures, indent=2)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
