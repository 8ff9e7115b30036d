"""Fills the masks in a text, and prints it with its sentence vector as a line of JSON.

longloom spout_lm fill --workdir runs/masked --prompt 'The [MASK]at sat.'
"""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags, run_tool, write_json
from longloom.common.base.sources import ENCODING_FLAG
from longloom.common.cli.generate import PROMPT_FILE_FLAG, read_prompts
from longloom.common.cli.load import load_flags, load_from_flags
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.spout_lm.family import SPOUT_FLAG, SPOUT_LM
from longloom.spout_lm.load import SpoutModel
from longloom.spout_lm.model import Gptsan, Inputs

MASK = "[MASK]"
FLAGS = [
    *load_flags(SPOUT_LM),
    Flag("prompt", str, "The text with masks. Default: one text a line on standard input."),
    PROMPT_FILE_FLAG,
    ENCODING_FLAG,
    Flag("mask", str, "What stands for one hidden token.", MASK),
    Flag("pos_vector", int, "The token whose vector is printed. The start token is 0.", -1),
    SPOUT_FLAG,
    Flag("seed", int, "Decides a random spout.", 0),
]
_SHORTEST_ROW = 32


def fill(model: SpoutModel, text: str, *, mask: str = MASK, position: int = -1) -> dict[str, Any]:
    """Reads all of the text both ways. `output_scores` has the logit of each output token."""
    require(mask, "--mask is empty.")
    ids, (first, *others) = model.tokenizer, map(model.tokenizer.base.encode, text.split(mask))
    tokens = np.array([ids.start, *first, *(i for part in others for i in (ids.mask, *part))])
    count = len(tokens)
    require(
        count <= model.position_limit,
        f"The text's {count:,} tokens go past the position table of {model.position_limit:,}.",
    )
    require(-count <= position < count, f"--pos_vector {position} is none of the {count} tokens.")
    row = np.full((1, max(_SHORTEST_ROW, 1 << (count - 1).bit_length())), ids.padding, np.int32)
    row[0, :count], spout = tokens, None if model.spout is None else model.spout[None]
    # The released rule counts the spout's slot as a part of the prefix.
    prefix = count + (spout is not None and model.config.model.released_prefix)
    inputs: Any = row, row != ids.padding, np.array([prefix]), spout
    logits, vectors = jax.device_get(_read(model.abstract_model, model.parameters, Inputs(*inputs)))
    logits = logits[np.arange(1, count) - model.config.data.offset_masks]
    allowed = np.setdiff1d(np.arange(ids.start), ids.barred_ids)
    filled = np.where(
        tokens[1:] == ids.mask, allowed[logits[:, allowed].argmax(axis=1)], tokens[1:]
    )
    return {
        "input_text": text,
        "input_tokens": tokens[1:].tolist(),
        "output_text": ids.to_text(filled),
        "output_tokens": filled.tolist(),
        "output_scores": logits[np.arange(len(filled)), filled].tolist(),
        "output_vector": vectors[:count][position].tolist(),
    }


@functools.partial(jax.jit, static_argnums=0)
def _read(
    abstract_model: AbstractModel[Gptsan], parameters: Parameters, inputs: Inputs
) -> tuple[Array, Array]:
    network = abstract_model.bind(parameters)
    outputs = network(inputs, RowRngs.fixed(1)).outputs
    return network.logits(outputs[-1][0]), jax.numpy.concat(outputs, axis=-1)[0]


def main(flags: Flags) -> None:
    model = load_from_flags(SPOUT_LM, flags).steered(flags.spout, seed=flags.seed)
    for text in read_prompts(flags):
        write_json(fill(model, text, mask=flags.mask, position=flags.pos_vector))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
