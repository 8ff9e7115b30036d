"""Reformer's part in the training loop: its batches and its loss."""

from typing import Any

from jax.sharding import Mesh
from jaxtyping import Array

from longloom.common.base.files import PathLike
from longloom.common.hardware import Hardware
from longloom.common.language.evaluation import dev_evaluator
from longloom.common.language.task import LanguageTask, with_wrap_ids
from longloom.common.nn import ngrams
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.training.pretrained import open_run
from longloom.common.training.task import Evaluator, LossSum, Phase
from longloom.datasets.text.matches import find_matches
from longloom.datasets.text.rows import PACKINGS, Rows, batch_reader
from longloom.reformer.config import FAMILY, ReformerConfig
from longloom.reformer.model import Reformer, abstract_model
from longloom.reformer.presets import PRESETS


class ReformerTask(LanguageTask):
    family = FAMILY
    config: ReformerConfig
    abstract_model: AbstractModel[Reformer]
    free_settings = ("model.block_tokens", "model.stored_tokens")
    loops_over_blocks = True
    memory_advice = (
        "Lower --sequence_length or --batch_size, raise --accumulate, or lower "
        "model.stored_tokens or model.block_tokens."
    )

    def __init__(
        self, config: ReformerConfig, *, init_from: PathLike | None, hardware: Hardware, **text: Any
    ):
        super().__init__(
            config, None if init_from is None else open_run(PRESETS, init_from), **text
        )
        self.config = with_wrap_ids(self.config, self.splits.tokenizer)
        self.abstract_model = abstract_model(self.config.model, hardware.dtype)
        self._matches = find_matches(self.splits.train, self.config.model.matching)
        self.sparse = [ngrams.TABLE] if config.model.ngrams else []
        data = config.data
        if data.short_share and data.short_length < data.sequence_length:
            short = self._phase(0.0, data.short_length, data.short_rows)
            self.phases = [short, self._phase(data.short_share, data.sequence_length)]
            short_tokens = data.short_length * data.short_rows
            row_tokens = data.short_share * short_tokens
            row_tokens += (1 - data.short_share) * data.sequence_length
        else:
            self.phases = [self._phase(0.0, data.sequence_length)]
            row_tokens = data.sequence_length
        self.epoch_steps = self.epoch_tokens / (row_tokens * config.training.batch_size)

    def lookups(self, carried: None, batch: Rows) -> dict[str, Array]:
        model = self.abstract_model.bind(self.abstract_model.shapes)
        return {ngrams.TABLE: model.ngram_ids(batch.tokens, batch.real)}

    def loss(
        self, parameters: Parameters, carried: None, batch: Rows, rngs: RowRngs
    ) -> tuple[LossSum, None]:
        model = self.abstract_model.bind(parameters)
        losses = model.token_losses(batch.tokens, batch.real, model.draw(rngs), batch.candidates)
        return LossSum(losses.sum(where=batch.real), batch.real.sum()), None

    def evaluator(self, mesh: Mesh) -> Evaluator:
        window, tokens = self.config.data.sequence_length, self.config.training.eval_tokens
        return dev_evaluator(
            self.abstract_model, mesh, self.splits.dev, window, tokens, self.config.model.matching
        )

    def _phase(self, start: float, length: int, rows_for_each: int = 1) -> Phase:
        training = self.config.training
        pack = PACKINGS[self.config.data.packing]
        rows = pack(self.splits.train, length, training.seed, self._matches)
        read = batch_reader(rows, training.batch_size * rows_for_each, self._matches)
        return Phase(start, length, read)
