"""Adds ext layers to a model, as a new run folder, and lists the old parameters to freeze.

longloom spout_lm extend --source runs/base --workdir runs/taller --layers 2
"""

import json
from pathlib import Path

import numpy as np

from longloom.common.base import settings
from longloom.common.base.buckets import locate
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, write_atomically
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.common.cli.load import CHECKPOINT_FLAG
from longloom.common.training.pretrained import Tensors
from longloom.spout_lm.compat.weight_names import tensorflow_name
from longloom.spout_lm.convert import write_run
from longloom.spout_lm.model import abstract_model
from longloom.spout_lm.pretrained import config_of, fitting_tokenizer, open_pretrained
from longloom.tokenize.load import TOKENIZER_FLAGS, tokenizer_from_flags
from longloom.tokenize.tokenizer import Tokenizer

FROZEN_FILE = "ignore-params.json"
FLAGS = [
    Flag(
        "source",
        str,
        "A run, a TensorFlow checkpoint's folder or a Hugging Face one.",
        required=True,
    ),
    Flag("workdir", str, "The run folder to make.", required=True),
    Flag("layers", int, "The ext layers to add.", 14),
    Flag(
        "redraw",
        bool,
        "As GPTSAN's script: change the outputs, and draw the spout's last layer anew.",
        False,
    ),
    Flag("seed", int, "Decides the new weights.", 0),
    CHECKPOINT_FLAG,
    *TOKENIZER_FLAGS,
]
_SPOUT_OUTPUT = "spout.out.kernel"


def extend(
    source: PathLike,
    workdir: PathLike,
    *,
    layers: int,
    redraw: bool = False,
    seed: int = 0,
    checkpoint: str | int = "best",
    tokenizer: Tokenizer | None = None,
) -> None:
    """The new layers' gains are zero, so the outputs stay the same until they are trained."""
    require(layers >= 1, f"--layers {layers} must be at least 1.")
    require(seed >= 0, f"--seed {seed} must be 0 or more.")
    base, draws = open_pretrained(source, checkpoint), np.random.default_rng(seed)
    config = config_of(base)
    old = abstract_model(config.model).shapes
    config = settings.override(config, {"model.ext_layers": config.model.ext_layers + layers})
    shapes = abstract_model(config.model).shapes

    def draw(name: str) -> np.ndarray:
        shape = shapes[name].shape
        if name.endswith(".kernel") or (redraw and ".ff." in name):
            return 0.02 * draws.standard_normal(shape, np.float32)
        return np.full(shape, redraw and name.endswith(".scale"), np.float32)

    def tensors() -> Tensors:
        for name, value in base.tensors():
            if name == _SPOUT_OUTPUT:
                kept = 0 if redraw else value.shape[1]
                value = np.hstack([value[:, :kept], draw(name)[:, kept:]])
            yield name, value
        yield from ((name, draw(name)) for name in shapes if name not in old)

    write_run(workdir, config, tensors(), fitting_tokenizer(base, tokenizer))
    frozen = [tensorflow_name(name) for name in old if name != _SPOUT_OUTPUT]
    write_atomically((locate(workdir) / FROZEN_FILE), json.dumps(frozen, indent=2).encode())


def main(flags: Flags) -> None:
    extend(
        flags.source,
        flags.workdir,
        layers=flags.layers,
        redraw=flags.redraw,
        seed=flags.seed,
        checkpoint=flags.checkpoint,
        tokenizer=tokenizer_from_flags(flags),
    )
    log.info(
        f"Wrote {flags.workdir}. Train its new layers with --init_from {flags.workdir} "
        f"--ignore_parameters {Path(flags.workdir, FROZEN_FILE)}."
    )


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
