"""GPT-2's part in the training loop: its batches, its loss, and the weights that it starts from."""

from pathlib import Path

from jax.sharding import Mesh

from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.hardware import Hardware
from longloom.common.nn.parameters import Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.parallel.meshes import own_rows, row_groups
from longloom.common.training.loop import training_mesh
from longloom.common.training.task import Evaluator, LossSum, Phase, Task
from longloom.datasets.qa.store import PairStore
from longloom.gpt2_qa import lora
from longloom.gpt2_qa.base_model import BaseModel
from longloom.gpt2_qa.config import FAMILY, Gpt2Config
from longloom.gpt2_qa.examples import Examples, hold_out
from longloom.gpt2_qa.model import abstract_model
from longloom.gpt2_qa.packing import Row, training_batches
from longloom.gpt2_qa.scoring import Scorer, rows_loss


class PairTask(Task):
    family = FAMILY
    config: Gpt2Config
    tied = ("words",)
    memory_advice = "Raise --accumulate, lower --batch_size, or train with --lora_rank 8."

    def __init__(
        self,
        config: Gpt2Config,
        stores: list[tuple[PathLike, PairStore]],
        base: BaseModel | None,
        hardware: Hardware,
    ):
        """`stores` has the training pairs, and perhaps the held-out ones, with their names."""
        self.config, self._base = config, base
        self.abstract_model = abstract_model(config.model, hardware.dtype)
        if config.model.lora_rank:
            self.frozen = {name for name in self.abstract_model.shapes if not lora.is_adapter(name)}
        examples = [Examples.whole(store, config, name) for name, store in stores]
        train, self._dev = examples if len(stores) > 1 else hold_out(examples[0], stores[0][0])
        log.info(f"{len(train):,} pairs to train on, and {len(self._dev):,} to evaluate on.")
        self._tokenizer, training = train.store.shards.tokenizer, config.training
        self.fingerprints = {
            "tokenizer": self._tokenizer.fingerprint,
            "train": train.store.shards.fingerprint,
            "dev": self._dev.store.shards.fingerprint if len(stores) > 1 else "held out",
            "base model": base.fingerprint if base else "none",
        }
        mesh = training_mesh(self, hardware)
        rows = row_groups(mesh) * training.accumulate
        batches = training_batches(train, training.batch_size, rows, training.seed)
        self.phases = [Phase(0.0, batches(0, own_rows(mesh)).tokens.shape[1], batches)]

    def first_parameters(self) -> Parameters:
        return self._base.parameters() if self._base else {}

    def loss(
        self, parameters: Parameters, carried: None, batch: Row, rngs: RowRngs
    ) -> tuple[LossSum, None]:
        return LossSum(*rows_loss(self.abstract_model.bind(parameters), batch)), None

    def evaluator(self, mesh: Mesh) -> Evaluator:
        dev = self._dev.thin_out(self.config.training.eval_tokens)
        if len(dev) < len(self._dev):
            log.info(f"Held-out figures cover {len(dev):,} of those (training.eval_tokens).")
        scorer = Scorer(self.abstract_model, mesh, dev)
        return lambda parameters, _: scorer(parameters)

    def save_assets(self, folder: Path) -> None:
        self._tokenizer.save(folder / "tokenizer")
