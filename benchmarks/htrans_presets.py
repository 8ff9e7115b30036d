"""Trains `xl`, `memorizing` and `recurrent` on equally many tokens, and prints their scores.

    LONGLOOM_TEST_DATA=DIR ./bazel run //benchmarks:htrans_presets

The texts are the books in DIR/books, scored on Treasure Island, and Python's own source.
//benchmarks:far_context compares the same presets at equal time.
"""

import statistics
import tempfile
from pathlib import Path

from longloom.benchmarks.far_context import python_source
from longloom.benchmarks.side_by_side import step_seconds, test_data
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.htrans.evaluate import evaluate
from longloom.htrans.load import load
from longloom.htrans.presets import preset
from longloom.htrans.train import train

FLAGS = [Flag("steps", int, "Steps of 4,096 tokens for each model.", 150)]
_NO_SUMMARIES = {"data.sample_every": 0, "training.eval_tokens": 4096}


def main(flags: Flags) -> None:
    budget = {"training.steps": flags.steps, "training.eval_every": flags.steps}
    print("| Text | Preset | Bits per byte | Tokens/s |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        books, python = test_data() / "books", python_source(Path(scratch, "python"))
        for text, test in [(books, "test/treasure_island.txt"), (python, "test")]:
            for name in ("xl", "memorizing", "recurrent"):
                config, run = preset(name, budget | _NO_SUMMARIES), Path(scratch, text.name + name)
                train(config, data=text / "train", workdir=run)
                score = evaluate(load(run), text / test)["bits_per_byte"]
                tokens = config.training.batch_size * config.model.segment
                rate = tokens / statistics.median(step_seconds(run))
                print(f"| {text.name} | `{name}` | {score:.3f} | {rate:,.0f} |", flush=True)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
