"""Trains GPTSAN with the author as class, and tells each work's held-out last tenth by its spout.

LONGLOOM_TEST_DATA=DIR ./bazel run //benchmarks:spout_authors
"""

import tempfile
from pathlib import Path

from longloom.benchmarks.side_by_side import test_data
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.language.generation import generate
from longloom.common.language.sampling import Sampling
from longloom.spout_lm.evaluate import evaluate
from longloom.spout_lm.load import load
from longloom.spout_lm.presets import preset
from longloom.spout_lm.train import train
from longloom.tokenize.load import load_tokenizer

FLAGS = [
    Flag("minutes", float, "The training budget.", 30),
    Flag("workdir", str, "A run folder to keep."),
]
_PROMPT = "その夜、"


def split_works(folder: Path) -> None:
    for work in sorted(test_data().glob("ja/[!_]*/*.txt")):
        text = work.read_text()
        cut = len(text) - len(text) // 10
        for split, part in [("train", text[:cut]), ("test", text[cut:])]:
            (folder / split / work.parent.name).mkdir(parents=True, exist_ok=True)
            (folder / split / work.parent.name / work.name).write_text(part)


def main(flags: Flags) -> None:
    tokenizer = load_tokenizer(test_data() / "ja_vocab" / "ja-swe36k.txt")
    with tempfile.TemporaryDirectory() as name:
        split_works(folder := Path(name))
        config, run = (
            preset("default", {"training.minutes": flags.minutes}),
            flags.workdir or folder / "run",
        )
        train(config, data=folder / "train", workdir=run, tokenizer=tokenizer)
        model = load(run)
        metrics = evaluate(model, folder / "test", classify=True)
    print(f"| Author | Passages | Told rightly | Bits per byte | {_PROMPT}… |\n{'|---' * 5}|")
    for author, found in metrics["classes"].items():
        sampling = Sampling(temperature=0.7, top_k=120)
        (text,) = generate(model.steered(author), [_PROMPT], max_tokens=24, sampling=sampling)
        scores = f"{found['records']} | {found['accuracy']:.0f}% | {found['bits_per_byte']:.3f}"
        print(f"| `{author}` | {scores} | {' '.join(text.split())} |")
    scores = f"{metrics['accuracy']:.1f}% | {metrics['bits_per_byte']:.3f}"
    print(f"| All | {metrics['records']} | {scores} | |")


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
