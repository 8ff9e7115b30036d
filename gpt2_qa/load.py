"""Loads a model that answers questions from its run folder."""

import dataclasses

import numpy as np

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.hardware import Hardware
from longloom.common.language.chat_template import ChatTemplate
from longloom.common.language.network import NO_IDS, LanguageModel, Prompt
from longloom.common.nn.parameters import Parameters
from longloom.common.runs.run_folder import RunFolder
from longloom.datasets.qa.chats import USER, Turn
from longloom.gpt2_qa import lora
from longloom.gpt2_qa.chats import ChatFormat, Templated, Turns, chat_format
from longloom.gpt2_qa.config import FAMILY, Gpt2Config
from longloom.gpt2_qa.model import abstract_model
from longloom.tokenize.load import load_tokenizer


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PairModel(LanguageModel):
    """A prompt is a question or a conversation, and its continuation is the answer."""

    config: Gpt2Config
    chat: ChatFormat

    @property
    def has_template(self) -> bool:
        return isinstance(self.chat, Templated)

    @property
    def usual_tokens(self) -> int:
        return super().usual_tokens if self.config.data.plain else self.config.limits[1]

    def raw_prompt(self, ids: np.ndarray) -> np.ndarray:
        opening = np.array(self.config.data.opening, np.int32)
        if not np.array_equal(ids[: len(opening)], opening):
            return np.append(opening, ids)
        return ids if len(ids) else np.array([self.tokenizer.end_id])

    def prompt_ids(self, prompt: Prompt, lead: np.ndarray = NO_IDS) -> np.ndarray:
        if self.config.data.plain:
            return super().prompt_ids(prompt, lead)
        return self.chat.prompt(self.turns(prompt, lead))

    def frame(
        self, prompt: Prompt, max_tokens: int | None, lead: np.ndarray = NO_IDS
    ) -> tuple[np.ndarray, int]:
        if self.config.data.plain:
            return super().frame(prompt, max_tokens, lead)
        turns, limit = self.turns(prompt, lead), self.config.limits[0]
        ids, is_cut = self.chat.fitted(turns, limit)
        if is_cut:
            whole = len(self.chat.prompt(turns))
            log.warning(f"A prompt of {whole - 1:,} tokens is truncated to {len(ids) - 1:,}.")
        return self._with_room(ids, max_tokens)

    def turns(self, prompt: Prompt, lead: np.ndarray = NO_IDS) -> Turns:
        first, *others = [Turn(USER, prompt)] if isinstance(prompt, str) else prompt
        return [first._replace(text=self.tokenizer.to_text(lead) + first.text), *others]


def load(
    workdir: PathLike,
    *,
    checkpoint: str | int = "best",
    hardware: Hardware | None = None,
    direction: str | None = None,
    read_tags: bool = False,
    system: str | None = None,
) -> PairModel:
    """Loads a checkpoint, with its LoRA adapters merged in. `system` replaces the run's own."""
    hardware, run = hardware or Hardware(), RunFolder(workdir)
    trained, step = run.config(FAMILY, Gpt2Config), run.checkpoints.find(checkpoint)
    require(
        direction in (None, trained.data.direction) or not run.describe()["data"],
        f"{workdir} was trained {trained.data.direction}, not {direction}.",
    )
    config = settings.override(trained, {"model.lora_rank": 0})
    if direction:
        config = settings.override(config, {"data.direction": direction, "data.plain": False})
    if system is not None:
        require(not config.data.plain, f"--system: {workdir} only continues text.")
        config = settings.override(config, {"data.system": system or None})
    hardware.start()
    model = abstract_model(config.model, hardware.dtype)
    tokenizer = load_tokenizer(run.path, read_tags=read_tags)
    chat = chat_format(tokenizer, config.data, ChatTemplate.read(run.path / "tokenizer"))
    return PairModel(
        config=config,
        chat=chat,
        abstract_model=model,
        network=model.bind,
        parameters=merged_parameters(run, trained, step),
        tokenizer=chat.tokenizer,
        mesh=hardware.build_mesh(model.size),
        step=step,
        trained_length=config.model.context,
        position_limit=config.model.context,
        start_token=False,
        left_padding=True,
        output_tables=("words", "output"),
        min_tokens=0 if config.data.plain else 1,
    )


def merged_parameters(run: RunFolder, config: Gpt2Config, step: int) -> Parameters:
    parameters = run.checkpoints.parameters(step)
    abstract_model(config.model).check(parameters, f"Step {step} of {run.path}")
    return lora.merged(parameters, config.model.lora_scale)
