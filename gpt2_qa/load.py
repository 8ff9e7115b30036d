"""Loads a GPT-2 from its run folder."""

import dataclasses

import numpy as np

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.hardware import Hardware
from longloom.common.language.network import LanguageModel
from longloom.common.nn.parameters import Parameters
from longloom.common.runs.run_folder import RunFolder
from longloom.gpt2_qa import lora
from longloom.gpt2_qa.config import FAMILY, Gpt2Config
from longloom.gpt2_qa.model import abstract_model
from longloom.tokenize.load import load_tokenizer


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PairModel(LanguageModel):
    """A prompt is a source, and its continuation is the target."""

    config: Gpt2Config

    def frame(self, ids: np.ndarray, max_tokens: int | None) -> tuple[np.ndarray, int]:
        if self.config.data.plain:
            return super().frame(ids if len(ids) else np.array([self.tokenizer.end_id]), max_tokens)
        source_limit, target_limit = self.config.limits
        if len(ids) >= source_limit:
            log.warning(f"A prompt of {len(ids):,} tokens is truncated to {source_limit - 1:,}.")
        framed = np.append(ids[: source_limit - 1], self.tokenizer.separator_id)
        return super().frame(framed, max_tokens or target_limit)


def load(
    workdir: PathLike,
    *,
    checkpoint: str | int = "best",
    hardware: Hardware | None = None,
    direction: str | None = None,
    read_tags: bool = False,
) -> PairModel:
    """Loads a checkpoint, with its LoRA adapters merged in."""
    hardware, run = hardware or Hardware(), RunFolder(workdir)
    trained, step = run.config(FAMILY, Gpt2Config), run.checkpoints.find(checkpoint)
    require(
        direction in (None, trained.data.direction) or not run.describe()["data"],
        f"{workdir} was trained {trained.data.direction}, not {direction}.",
    )
    config = settings.override(trained, {"model.lora_rank": 0})
    if direction:
        config = settings.override(config, {"data.direction": direction, "data.plain": False})
    hardware.start()
    model = abstract_model(config.model, hardware.dtype)
    return PairModel(
        config=config,
        abstract_model=model,
        network=model.bind,
        parameters=merged_parameters(run, trained, step),
        tokenizer=load_tokenizer(run.path, read_tags=read_tags),
        mesh=hardware.build_mesh(model.size),
        step=step,
        trained_length=config.model.context,
        position_limit=config.model.context,
        start_token=False,
        left_padding=True,
        min_tokens=0 if config.data.plain else 1,
    )


def merged_parameters(run: RunFolder, config: Gpt2Config, step: int) -> Parameters:
    parameters = run.checkpoints.parameters(step)
    abstract_model(config.model).check(parameters, f"Step {step} of {run.path}")
    return lora.merged(parameters, config.model.lora_scale)
