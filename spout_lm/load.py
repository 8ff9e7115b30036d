"""Loads a GPTSAN from its run folder, with the spout and prefix that steer it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from longloom.common.base import settings
from longloom.common.base.bindings import read_bindings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags
from longloom.common.hardware import Hardware
from longloom.common.language.loading import load_checkpoint
from longloom.common.language.network import LanguageModel
from longloom.common.nn.parameters import Parameters
from longloom.common.runs.run_folder import RunFolder
from longloom.spout_lm.config import FAMILY, SpoutConfig
from longloom.spout_lm.decoding import Decoder
from longloom.spout_lm.model import abstract_model
from longloom.spout_lm.spout import choose
from longloom.tokenize.controls import ControlTokenizer

SPOUT_FLAG = Flag("spout", str, "A class's name or number, uniform (a draw), zeros or none.")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class SpoutModel(LanguageModel):
    tokenizer: ControlTokenizer
    config: SpoutConfig
    spout: np.ndarray | None
    prefix: tuple[int, ...] = ()

    def steered(
        self, spout: str | int | None = None, *, prefix: str = "", seed: int = 0
    ) -> "SpoutModel":
        """Returns the model with another spout, and a prefix that it reads before every prompt."""
        require(seed >= 0, f"--seed {seed} must be 0 or more.")
        ids = tuple(self.tokenizer.base.encode(prefix).tolist()) if prefix else ()
        return dataclasses.replace(self, spout=choose(self.config, spout, seed), prefix=ids)

    def network(self, parameters: Parameters) -> Decoder:
        return Decoder(self.abstract_model.bind(parameters), self.tokenizer, self.spout)

    def frame(self, ids: np.ndarray, max_tokens: int | None) -> tuple[np.ndarray, int]:
        opening = [self.tokenizer.start, *self.prefix, self.tokenizer.segment]
        return super().frame(np.append(opening, self.tokenizer.shorten(ids)[0]), max_tokens)

    def spelled(self, before: int, ids: list[int]) -> list[int]:
        return self.tokenizer.lengthen(before, ids)


def load(
    workdir: PathLike,
    *,
    checkpoint: str | int = "best",
    changes: Mapping[str, Any] | None = None,
    hardware: Hardware | None = None,
) -> SpoutModel:
    """Loads a checkpoint, steered by its first class or, if it has none, by a random spout."""
    hardware, folder = hardware or Hardware(), RunFolder(workdir)
    config = settings.override(folder.config(FAMILY, SpoutConfig), changes or {})
    hardware.start()
    plain = load_checkpoint(
        folder,
        checkpoint,
        abstract_model(config.model, hardware.dtype),
        hardware,
        position_limit=config.model.positions,
        start_token=False,
        left_padding=True,
        eager_end=True,
    )
    fields: Any = dict(
        vars(plain), tokenizer=ControlTokenizer(plain.tokenizer, config.data.verbatim)
    )
    return SpoutModel(**fields, config=config, spout=choose(config, None, seed=0))


def load_from_flags(flags: Flags) -> SpoutModel:
    changes = {name: bound.value for name, bound in read_bindings([], flags.gin_param).items()}
    hardware = Hardware.from_flags(flags, float16=True)
    return load(flags.workdir, checkpoint=flags.checkpoint, changes=changes, hardware=hardware)
