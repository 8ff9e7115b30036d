"""Loads a GPTSAN from its run folder, with the spout and prefix that steer it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.hardware import Hardware
from longloom.common.language.loading import read_checkpoint
from longloom.common.language.network import LanguageModel, Network
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.runs.run_folder import RunFolder
from longloom.spout_lm.config import FAMILY, SpoutConfig
from longloom.spout_lm.decoding import Decoder
from longloom.spout_lm.model import Gptsan, abstract_model
from longloom.spout_lm.spout import choose
from longloom.tokenize.controls import ControlTokenizer
from longloom.tokenize.tokenizer import Tokenizer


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
        vector = choose(self.config, spout, seed)
        network = _network(self.abstract_model, self.tokenizer, vector)
        return dataclasses.replace(self, network=network, spout=vector, prefix=ids)

    @property
    def opening(self) -> list[int]:
        return [self.tokenizer.start, *self.prefix, self.tokenizer.segment]

    @property
    def text_tokenizer(self) -> Tokenizer:
        return self.tokenizer.base

    def framed(self, ids: np.ndarray) -> np.ndarray:
        return self.raw_prompt(self.tokenizer.shorten(ids)[0])

    def raw_prompt(self, ids: np.ndarray) -> np.ndarray:
        return np.append(self.opening, ids)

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
    model = abstract_model(config.model, hardware.dtype)
    stored = read_checkpoint(folder, checkpoint, model, hardware)
    tokenizer = ControlTokenizer(stored.pop("tokenizer"), config.data.verbatim)
    spout = choose(config, None, seed=0)
    return SpoutModel(
        **stored,
        network=_network(model, tokenizer, spout),
        tokenizer=tokenizer,
        config=config,
        spout=spout,
        position_limit=config.model.positions,
        start_token=False,
        left_padding=True,
        eager_end=True,
    )


def _network(
    model: AbstractModel[Gptsan], tokenizer: ControlTokenizer, spout: np.ndarray | None
) -> Callable[[Parameters], Network]:
    return lambda parameters: Decoder(model.bind(parameters), tokenizer, spout)
