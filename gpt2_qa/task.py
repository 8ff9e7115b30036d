"""GPT-2's part in the training loop: its batches, its loss, and the weights that it starts from."""

import math
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.hardware import Hardware
from longloom.common.language.chat_template import ChatTemplate
from longloom.common.nn.parameters import Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.parallel.meshes import own_rows, row_groups
from longloom.common.runs.description import digest
from longloom.common.training.loop import training_mesh
from longloom.common.training.task import Evaluator, LossSum, Phase, Task
from longloom.datasets.pairs import open_pairs
from longloom.datasets.qa.files import PairReading
from longloom.datasets.qa.store import PairStore
from longloom.datasets.store.prepare import is_dataset
from longloom.gpt2_qa import lora
from longloom.gpt2_qa.base_model import BaseModel, chat_settings, fitting_tokenizer, open_base_model
from longloom.gpt2_qa.chats import chat_format
from longloom.gpt2_qa.config import FAMILY, Gpt2Config
from longloom.gpt2_qa.examples import Examples, hold_out
from longloom.gpt2_qa.model import abstract_model
from longloom.gpt2_qa.packing import Row, training_batches
from longloom.gpt2_qa.scoring import PairScorer, rows_loss
from longloom.tokenize.load import load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

_TEMPLATE_TOKENS = 16  # What a template may add to an answer.


class PairTask(Task):
    family = FAMILY
    config: Gpt2Config
    pretrained: BaseModel | None
    free_settings = ("data.step_factor",)
    stores_frozen_once = True
    memory_advice = "Raise --accumulate, lower --batch_size, or train with --lora_rank 8."

    def __init__(
        self,
        config: Gpt2Config,
        *,
        data: PathLike,
        dev: PathLike | None,
        tokenizer: Tokenizer | None,
        base_model: PathLike | None,
        reading: PairReading | None,
        hardware: Hardware,
    ):
        self.pretrained = base = None if base_model is None else open_base_model(base_model)
        require(
            base or not config.model.lora_rank, "--lora_rank adapts a model: give --base_model."
        )
        if base:
            if tokenizer is None and base.tokenizer_name is None and is_dataset(data):
                tokenizer = load_tokenizer(data)
            tokenizer = fitting_tokenizer(base, tokenizer)
        store = open_pairs(data, tokenizer, reading)
        self._tokenizer, self.hardware = store.shards.tokenizer, hardware
        self._template = base.template if base and config.data.chat_template else None
        self.config = config = _fitted(config, store, base, self._template)
        self.abstract_model = abstract_model(config.model, hardware.dtype)
        self.tied = ["words" if config.model.tied_output else "output"]
        if config.model.lora_rank:
            self.frozen = {name for name in self.abstract_model.shapes if not lora.is_adapter(name)}
        chat = chat_format(self._tokenizer, config.data, self._template)
        train = Examples.whole(store, config, data, chat)
        if dev is None:
            train, self.dev = hold_out(train, data)
        else:
            dev_store = open_pairs(dev, tokenizer or self._tokenizer, reading)
            self.dev = Examples.whole(dev_store, config, dev, chat)
        self.holds_out = self.dev is not train
        kind = "conversations" if store.conversations else "pairs"
        log.info(f"{len(train):,} {kind} to train on, and {len(self.dev):,} to evaluate on.")
        if config.data.turn_end:
            log.info("They are written in the base model's chat template.")
        self.epoch_steps = len(train) / config.training.batch_size
        if config.data.step_factor:
            steps = config.data.step_factor * math.sqrt(self.epoch_steps)
            self.config = settings.override(config, {"training.steps": math.ceil(steps)})
        self.fingerprints = {
            "tokenizer": self._tokenizer.fingerprint,
            "train": store.fingerprint,
            "dev": "held out" if dev is None else self.dev.store.fingerprint,
            "base model": "none",
        }
        if config.data.turn_end and self._template:
            self.fingerprints["chat template"] = digest(self._template.record())
        if base and base.fingerprint:
            self.fingerprints["base model"] = base.fingerprint.whole
            self.former_fingerprints = {"base model": base.fingerprint.of_ends}
        training = config.training
        mesh = training_mesh(self, hardware)
        rows = row_groups(mesh) * training.accumulate
        batches = training_batches(train, training.batch_size, rows, training.seed)
        self.phases = [Phase(0.0, batches(0, own_rows(mesh)).tokens.shape[1], batches)]

    def first_parameters(self) -> Parameters:
        """A base model has no adapters, so they are drawn."""
        return dict(self.pretrained.tensors()) if self.pretrained else {}

    def loss(
        self, parameters: Parameters, carried: None, batch: Row, rngs: RowRngs
    ) -> tuple[LossSum, None]:
        return LossSum(*rows_loss(self.abstract_model.bind(parameters), batch)), None

    def evaluator(self, mesh: Mesh) -> Evaluator:
        dev = self.dev.thin_out(self.config.training.eval_tokens)
        if len(dev) < len(self.dev):
            log.info(f"The loss covers {len(dev):,} of those (training.eval_tokens).")
        scorer = PairScorer(self.abstract_model, mesh, dev)
        return lambda parameters, _: scorer.loss(parameters)

    def save_assets(self, folder: Path) -> None:
        self._tokenizer.save(folder / "tokenizer")
        if self.config.data.turn_end and self._template:
            self._template.save(folder / "tokenizer")
        if self.pretrained:
            self.pretrained.save_name(folder)


def _fitted(
    config: Gpt2Config, store: PairStore, base: BaseModel | None, template: ChatTemplate | None
) -> Gpt2Config:
    """Fills in what the data, the tokenizer and the base model decide."""
    tokenizer = store.shards.tokenizer
    changes: dict[str, Any] = {
        "model.vocab_size": max(config.model.vocab_size, tokenizer.vocab_size)
    }
    if base:
        changes |= {**base.sizes, **chat_settings(base, tokenizer, template)}
    config = settings.override(config, changes | {"data.plain": False})
    if config.model.is_gpt2 or config.data.answer_tokens:
        return config
    # These have positions to spare, so no answer is cut unless the user says so.
    longest = int(store.lengths[:, config.data.sides][:, 1].max()) + _TEMPLATE_TOKENS
    limit = min(max(longest, config.answer_tokens), config.model.context // 2)
    return settings.override(config, {"data.answer_tokens": limit})
