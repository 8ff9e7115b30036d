"""Reformer's part in the training loop: its batches and its loss."""

from jax.sharding import Mesh

from longloom.common.language.evaluation import dev_evaluator
from longloom.common.language.task import LanguageTask
from longloom.common.noise import Noise
from longloom.common.parameters import Parameters
from longloom.common.task import Evaluator, Phase, Summed
from longloom.datasets.rows import PACKINGS, Rows, batch_reader
from longloom.datasets.splits import Splits
from longloom.reformer.config import FAMILY, ReformerConfig
from longloom.reformer.model import blueprint


class ReformerTask(LanguageTask):
    family = FAMILY
    config: ReformerConfig
    free_settings = ("model.block_tokens", "model.stored_tokens")
    memory_advice = (
        "Lower --sequence_length or --batch_size, raise --accumulate, or lower "
        "model.stored_tokens or model.block_tokens."
    )

    def __init__(self, config: ReformerConfig, splits: Splits, dtype: str, grow_vocabulary: bool):
        super().__init__(config, splits, grow_vocabulary)
        self.blueprint, data = blueprint(self.config.model, dtype), config.data
        if data.short_share and data.short_length < data.sequence_length:
            short = self._phase(0.0, data.short_length, data.short_rows)
            self.phases = [short, self._phase(data.short_share, data.sequence_length)]
        else:
            self.phases = [self._phase(0.0, data.sequence_length)]

    def loss(
        self, parameters: Parameters, carried: None, batch: Rows, noise: Noise
    ) -> tuple[Summed, None]:
        model = self.blueprint.bind(parameters)
        losses = model.token_losses(batch.tokens, batch.real, model.draw(noise))
        return Summed(losses.sum(where=batch.real), batch.real.sum()), None

    def evaluator(self, mesh: Mesh) -> Evaluator:
        window, tokens = self.config.data.sequence_length, self.config.training.eval_tokens
        return dev_evaluator(self.blueprint, mesh, self.splits.dev, window, tokens)

    def _phase(self, start: float, length: int, rows_for_each: int = 1) -> Phase:
        training = self.config.training
        rows = PACKINGS[self.config.data.packing](self.splits.train, length, training.seed)
        return Phase(start, length, batch_reader(rows, training.batch_size * rows_for_each))
