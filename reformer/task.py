"""Reformer's part in the training loop: its batches and its loss."""

from collections.abc import Callable
from pathlib import Path

from jax.sharding import Mesh

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.language.evaluation import dev_evaluator
from longloom.common.noise import Noise
from longloom.common.parameters import Parameters
from longloom.common.task import Phase, Summed, Task
from longloom.datasets.rows import PACKINGS, Rows
from longloom.datasets.splits import Splits
from longloom.reformer.config import FAMILY, ReformerConfig
from longloom.reformer.model import blueprint


class ReformerTask(Task):
    family = FAMILY
    config: ReformerConfig
    free_settings = ("model.block_tokens", "model.stored_tokens")
    memory_advice = (
        "Lower --sequence_length or --batch_size, raise --accumulate, or lower "
        "model.stored_tokens or model.block_tokens."
    )

    def __init__(self, config: ReformerConfig, splits: Splits, dtype: str, grow_vocabulary: bool):
        tokenizer, data = splits.tokenizer, config.data
        if grow_vocabulary and config.model.vocab_size < tokenizer.vocab_size:
            config = settings.override(config, {"model.vocab_size": tokenizer.vocab_size})
        require(
            tokenizer.vocab_size <= config.model.vocab_size,
            f"The tokenizer has {tokenizer.vocab_size} ids, so some lie outside the model's "
            f"vocabulary: model.vocab_size={config.model.vocab_size}.",
        )
        self.config, self._splits = config, splits
        self.blueprint = blueprint(config.model, dtype)
        self.fingerprints = splits.fingerprints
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

    def evaluator(self, mesh: Mesh) -> Callable[[Parameters], dict[str, float]]:
        window, tokens = self.config.data.sequence_length, self.config.training.eval_tokens
        return dev_evaluator(self.blueprint, mesh, self._splits.dev, window, tokens)

    def save_assets(self, folder: Path) -> None:
        self._splits.tokenizer.save(folder / "tokenizer")

    def _phase(self, start: float, length: int, rows_for_each: int = 1) -> Phase:
        training = self.config.training
        rows = PACKINGS[self.config.data.packing](self._splits.train, length, training.seed)
        return Phase(start, length, rows.batch(training.batch_size * rows_for_each))
