"""Times a GPTSAN training step against Transformers, and a switch layer as its experts grow.

LONGLOOM_TEST_DATA=DIR ./bazel run //benchmarks:spout_lm
"""

import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from longloom.benchmarks.side_by_side import (
    Comparison,
    Plan,
    compare,
    peer,
    peer_script,
    test_data,
    trainer,
)
from longloom.common import hardware
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.nn.rngs import RowRngs
from longloom.common.parallel import compiling
from longloom.datasets.gptsan import tfrecord
from longloom.spout_lm.compat.checkpoints import HUGGING_FACE_FIELDS
from longloom.spout_lm.config import ModelConfig
from longloom.spout_lm.experts import Switch
from longloom.tokenize.controls import ControlTokenizer
from longloom.tokenize.load import load_tokenizer

FLAGS = [
    Flag("steps", int, "Timed steps in each process.", 8),
    Flag("rounds", int, "Processes for each contestant, in turn.", 2),
]
_ROWS, _LENGTH, _PREFIX, _MASKS = 4, 256, 64, 5
_SIZES = {"width": 256, "heads": 4, "switch_layers": 4, "experts": 8, "expert_width": 1024}


def write_batches(folder: Path, ids: ControlTokenizer, steps: int) -> None:
    """Both sides get the same rows: a novel, with a masked prefix of 64 ids."""
    text = ids.encode((test_data() / "ja" / "natsume_soseki" / "kokoro.txt").read_text())
    rows = np.resize(text, (steps * _ROWS + 1, _LENGTH + 1)).astype(np.int64)
    rows[:, 0], rows[:, _PREFIX] = ids.start, ids.segment
    x, y = rows[:, :-1].copy(), rows[:, 1:].copy()
    masked = np.linspace(1, _PREFIX - 1, _MASKS).astype(int)
    x[:, masked], y[:, np.setdiff1d(np.arange(_PREFIX), masked - 1)] = ids.mask, -1
    records = [
        tfrecord.encode({"x": a, "y": b, "i": 0, "num_input": _PREFIX})
        for a, b in zip(x, y, strict=True)
    ]
    (folder / "dev.tfrecord").write_bytes(records[0])
    (folder / "train.tfrecord").write_bytes(b"".join(records[1:]))
    x, y = (a[1:].reshape(steps, _ROWS, _LENGTH) for a in (x, np.where(y < 0, -100, y)))
    np.savez(
        folder / "rows.npz", x=x, y=y, prefix=np.tile(np.arange(_LENGTH) < _PREFIX, (_ROWS, 1)) * 1
    )


def time_switch_layers(counts: tuple[int, ...]) -> list[float]:
    """Returns the seconds of a forward and backward pass over 8,192 tokens, taken in turn."""
    mesh, x = (
        hardware.Hardware().build_mesh(0, 1),
        jax.random.normal(jax.random.key(0), (32, 256, 256)),
    )

    def summed(layer: Switch, x: Any) -> Any:
        rngs = RowRngs(jax.random.key(0), jax.numpy.arange(len(x)), True)
        return jax.numpy.square(layer(x, jax.numpy.ones(x.shape[:2], bool), rngs)[0]).sum()

    sizes: list[Any] = [_SIZES | {"experts": count} for count in counts]
    layers = [Switch(ModelConfig(**size), "float32", nnx.Rngs(0)) for size in sizes]
    step, seconds = compiling.jit(jax.grad(summed, (0, 1)), mesh), np.zeros((8, len(counts)))
    for turn, i in np.ndindex(seconds.shape):
        start = time.perf_counter()
        jax.block_until_ready(step(layers[i], x))
        seconds[turn, i] = time.perf_counter() - start
    return list(map(statistics.median, seconds[1:].T))


def measure(plan: Plan, steps: int = 8) -> Comparison:
    vocabulary = test_data() / "ja_vocab" / "ja-swe36k.txt"
    theirs = {name: _SIZES[own] for name, (own, _) in HUGGING_FACE_FIELDS.items() if own in _SIZES}
    theirs |= {"d_spout": 0, "max_position_embeddings": _LENGTH}
    theirs["expert_capacity"] = ModelConfig(experts=_SIZES["experts"]).capacity(_LENGTH)
    with tempfile.TemporaryDirectory() as folder:
        write_batches(Path(folder), ControlTokenizer(load_tokenizer(vocabulary)), steps + 1)
        ours = [f"--gin_param=model.{name}={size}" for name, size in _SIZES.items()]
        ours += [f"--{split}={folder}/{split}.tfrecord" for split in ("train", "dev")]
        ours += [f"--tokenizer={vocabulary}", f"--batch_size={_ROWS}", "--optimizer=adamw"]
        ours += ["--learning_rate=1e-4", "--gin_param=optimizer.clip_norm=None"]
        arguments = json.dumps(theirs), f"{folder}/rows.npz", str(steps + 1)
        transformers = peer_script("spout_transformers.py", *arguments)
        contestants = [
            trainer("Longloom", "spout_lm", ours, steps),
            peer("Transformers", [*transformers, "eager"], steps),
            peer("Transformers, compiled", [*transformers, "compiled"], steps),
        ]
        return compare(contestants, _ROWS * _LENGTH, plan)


def main(flags: Flags) -> None:
    print(measure(Plan(flags.rounds), flags.steps))
    few, many = time_switch_layers((2, 16))
    print(f"\nA switch layer: {few:.3f} s with 2 experts, {many:.3f} s with 16 ({many / few:.2f}).")


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
