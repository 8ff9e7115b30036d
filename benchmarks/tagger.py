"""Times tagging of the EWT test file, ten times over, against UDPipe 1.

    LONGLOOM_TEST_DATA=DIR ./bazel run //benchmarks:tagger

The first run trains both taggers, briefly, and keeps them.
"""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from longloom.benchmarks.side_by_side import (
    Comparison,
    Plan,
    compare,
    peer,
    peer_script,
    test_data,
    timed,
)
from longloom.common.base.files import cached_folder
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.settings import flatten
from longloom.tagger.conllu import read_sentences
from longloom.tagger.load import load
from longloom.tagger.presets import preset
from longloom.tagger.tag import tag

FLAGS = [
    Flag("rounds", int, "Processes for each contestant, in turn.", 2),
    Flag("workdir", str, "A tagger that is already trained on EWT."),
    Flag("alone", str, "Only time --workdir on this file, and print each pass's seconds."),
]
_TIMES, _PASSES = 10, 2
_SCRIPT = Path(__file__).parent / "peers" / "udpipe_models.py"


def treebank(split: str) -> Path:
    return test_data() / "ud" / "en_ewt" / f"en_ewt-ud-{split}.conllu"


def time_alone(workdir: str, source: str) -> list[float]:
    tagger, seconds = load(workdir), []
    for _ in range(_PASSES + 1):
        start = time.perf_counter()
        with Path(f"{source}.longloom").open("w") as output:
            output.writelines(tag(tagger, source))
        seconds.append(time.perf_counter() - start)
    return seconds


def our_model(name: str, *flags: str) -> Path:
    """Trains a preset on EWT, once. Longer training would not make it slower."""

    def train(folder: Path) -> None:
        data = f"--train={treebank('train')}", f"--dev={treebank('dev')}", f"--workdir={folder}"
        command = [sys.executable, "-P", "-m", "longloom.tagger.train", f"--preset={name}"]
        subprocess.run([*command, *flags, *data], stdout=sys.stderr, check=True)

    return cached_folder("benchmarks", [flatten(preset(name)), flags], train)


def udpipe(*arguments: str | Path) -> list[str | Path]:
    return peer_script(_SCRIPT.name, *arguments)


def udpipe_model(job: str) -> Path:
    def train(folder: Path) -> None:
        subprocess.run(udpipe("train", job, folder / "model", treebank("train")), check=True)

    return cached_folder("benchmarks", [job, _SCRIPT.read_text()], train) / "model"


def both_models(job: str, workdir: str | None, name: str, *flags: str) -> tuple[Path, Path]:
    """Returns our run folder and UDPipe's model. They train at once, as UDPipe needs one core."""
    with ThreadPoolExecutor() as pool:
        theirs = pool.submit(udpipe_model, job)
        return Path(workdir or our_model(name, *flags)), theirs.result()


def trained(workdir: str | None = None) -> tuple[Path, Path]:
    return both_models("tagger", workdir, "default", "--minutes=1")


def measure(plan: Plan, models: tuple[Path, Path]) -> Comparison:
    words = _TIMES * sum(len(sentence.words) for sentence in read_sentences(treebank("test")))
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "test.conllu")
        source.write_bytes(treebank("test").read_bytes() * _TIMES)
        ours = [sys.executable, "-P", "-m", "longloom.benchmarks.tagger", f"--alone={source}"]
        contestants = [
            timed("Longloom", [*ours, f"--workdir={models[0]}"], _PASSES),
            peer("UDPipe 1", udpipe("run", "tagger", models[1], source), 1),
        ]
        return compare(contestants, words, plan, unit="words")


def main(flags: Flags) -> None:
    if flags.alone:
        print(json.dumps(time_alone(flags.workdir, flags.alone)))
    else:
        print(measure(Plan(flags.rounds), trained(flags.workdir)))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
