"""Times the Japanese tokenizers against Transformers' GPTSAN tokenizer, on one core.

LONGLOOM_TEST_DATA=DIR ./bazel run //benchmarks:tokenize
"""

import json
import sys
import time
from pathlib import Path

from longloom.benchmarks.side_by_side import (
    Comparison,
    Contestant,
    Plan,
    compare,
    on_one_core,
    peer,
    peer_script,
    test_data,
    timed,
)
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.tokenize.load import load_tokenizer

FLAGS = [
    Flag("rounds", int, "Processes for each contestant, in turn.", 2),
    Flag("alone", str, "Only time this vocabulary, and print each pass's seconds."),
    Flag("times", int, "With --alone: join the works into one text, that many times over.", 0),
]
_PASSES = 2


def time_alone(vocabulary: Path, files: list[Path], times: int) -> list[float]:
    tokenizer, texts, seconds = load_tokenizer(vocabulary), [f.read_text() for f in files], []
    for _ in range(_PASSES + 1):
        start = time.perf_counter()
        for text in ["".join(texts) * times] if times else texts:
            tokenizer.encode(text)
        seconds.append((time.perf_counter() - start) / (times or 1))
    return seconds


def ours(name: str, vocabulary: str, times: int = 0) -> Contestant:
    flags = [f"--alone={vocabulary}", f"--times={times}"]
    return timed(
        name, [sys.executable, "-P", "-m", "longloom.benchmarks.japanese", *flags], _PASSES
    )


def works() -> list[Path]:
    return sorted(test_data().glob("ja/[!_]*/*.txt"))


def measure(plan: Plan) -> Comparison:
    folder, files = test_data() / "ja_vocab", works()
    theirs = peer_script("swe_transformers.py", folder, str(_PASSES), *files)
    contestants = [
        ours("Longloom, SWE", "ja-swe36k.txt"),
        peer("Transformers, SWE", theirs, _PASSES),
    ]
    extras = [
        ours("Longloom, BPE", "ja-bpe.txt"),
        ours("Longloom, SWE, as one text", "ja-swe36k.txt", 1),
        ours("  ten times as long", "ja-swe36k.txt", 10),
    ]
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    with on_one_core():
        return compare(contestants, megabytes, plan, extras, unit="MB")


def main(flags: Flags) -> None:
    if flags.alone:
        print(json.dumps(time_alone(test_data() / "ja_vocab" / flags.alone, works(), flags.times)))
    else:
        print(measure(Plan(flags.rounds)))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
