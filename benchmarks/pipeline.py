"""Times the way from raw text to trees on the EWT test file, ten times over, against UDPipe 1.

    LONGLOOM_TEST_DATA=DIR ./bazel run //benchmarks:pipeline

The first run trains both pipelines, briefly, and keeps them.
"""

import sys
import tempfile
from pathlib import Path

from longloom.benchmarks.side_by_side import Comparison, Plan, compare, peer, timed
from longloom.benchmarks.tagger import both_models, treebank, udpipe
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.tagger.conllu import read_sentences
from longloom.tagger.raw.writing import text_of
from longloom.tagger.treebank import Treebank

FLAGS = [
    Flag("rounds", int, "Processes for each contestant, in turn.", 2),
    Flag("workdir", str, "A run of --preset full on EWT."),
]
_TIMES, _PASSES = 10, 2


def trained(workdir: str | None = None) -> tuple[Path, Path]:
    return both_models("pipeline", workdir, "full", "--minutes=3")


def measure(plan: Plan, models: tuple[Path, Path]) -> Comparison:
    test = Treebank.of(read_sentences(treebank("test")), has_text=True)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "test.txt")
        source.write_text(("".join(map(text_of, test.tokens())) + "\n\n") * _TIMES)
        ours = [sys.executable, "-P", "-m", "longloom.benchmarks.tagger", f"--alone={source}"]
        contestants = [
            timed("Longloom", [*ours, f"--workdir={models[0]}"], _PASSES),
            peer("UDPipe 1", udpipe("run", "pipeline", models[1], source), 1),
        ]
        return compare(contestants, _TIMES * sum(test.lengths), plan, unit="words")


def main(flags: Flags) -> None:
    print(measure(Plan(flags.rounds), trained(flags.workdir)))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
