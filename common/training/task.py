"""What a model folder hands to the training loop."""

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jax.sharding import Mesh
from jaxtyping import Array

from longloom.common.base.shard import Shard
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.runs.description import Description
from longloom.common.training.config import FREE_SETTINGS, TOLERATED_SETTINGS, RunConfig
from longloom.common.training.pretrained import Pretrained

_FEWEST_STEPS = 60  # A few epochs of a short text would end within the warm-up.


class Phase(NamedTuple):
    """A stretch of training, until the next one starts. Each shape of batch is compiled once."""

    start: float
    """The share of the budget that is spent when it starts."""
    length: int
    read: Callable[[int, Shard], Any]
    """Returns a shard of a step's batch: arrays whose first axis is rows."""


class LossSum(NamedTuple):
    """Sums, not means, so that devices and passes with unequal counts add up rightly."""

    loss: Array
    tokens: Array
    more: Mapping[str, Array] = {}
    """Whatever else `Task.metrics` needs."""


# Takes parameters and their step. Returns metrics, `loss` among them, and texts for TensorBoard.
Evaluator = Callable[[Parameters, int], dict[str, Any]]


class Task(abc.ABC):
    family: str
    config: RunConfig
    abstract_model: AbstractModel[Any]
    phases: Sequence[Phase]
    fingerprints: dict[str, str]
    """Whatever else must stay the same for a run to resume: data and tokenizer."""
    former_fingerprints: Mapping[str, str] = {}
    """What earlier releases stored for the same files, where that differs."""
    pretrained: Pretrained | None = None
    holds_out: bool = True
    """False if the data is so small that the training data is evaluated."""
    frozen: Collection[str] = ()
    """The parameters that get no gradient and no optimizer state."""
    stores_frozen_once: bool = False
    """Whether those are kept in the run folder once, and not in each checkpoint."""
    undecayed: Collection[str] = ()
    """The parameters that weight decay spares, even under `optimizer.decay_all`."""
    sparse: Collection[str] = ()
    """The tables that `optimizer.sparse_rate` applies to. `lookups` names their rows."""
    epoch_tokens: float
    """The size of the training data, in a task that has such tables."""
    epoch_steps: float
    """The steps that read the training data once."""
    tied: Collection[str] = ()
    """The look-up tables that also make the logits."""
    free_settings: Sequence[str] = ()
    """Settings of its own that leave the result alone, and so may change when a run resumes."""
    loops_over_blocks: bool = False
    """Whether most of a step is operations so small that one alone leaves a CPU's cores idle."""
    memory_advice: str = "Lower --batch_size, or raise --accumulate."

    def describe(self) -> Description:
        source = self.pretrained
        return Description(
            family=self.family,
            config=self.config,
            fingerprints=self.fingerprints,
            former_fingerprints=self.former_fingerprints,
            source=source.name if source and not source.fingerprint else None,
            free=(*FREE_SETTINGS, *self.free_settings),
            tolerated=TOLERATED_SETTINGS,
        )

    def progress(self, step: int, seconds: float) -> float:
        """Returns the share that is spent of the budget, or of `max_epochs` if that is more."""
        training = self.config.training
        spent = training.progress(step, seconds)
        if training.max_epochs is None:
            return spent
        return max(spent, step / max(_FEWEST_STEPS, round(training.max_epochs * self.epoch_steps)))

    def first_parameters(self) -> Parameters:
        """Returns the weights that a new run is given. The others are drawn at random."""
        if self.pretrained is None:
            return {}
        parameters = dict(self.pretrained.tensors())
        self.abstract_model.check(parameters, self.pretrained.name)
        return parameters

    def initial_carried(self) -> Any:
        """Returns what one step hands to the next: arrays whose first axis is rows, or None."""
        return None

    def lookups(self, carried: Any, batch: Any) -> dict[str, Array]:
        """Returns the ids that `loss` looks up in each sparse table. It gets just those rows."""
        return {}

    def metrics(self, loss: float, tokens: int, more: Mapping[str, Any]) -> dict[str, float]:
        """Returns metrics of its own to log for a step."""
        return {}

    def excerpt(self) -> str:
        """Returns the opening of a held-out text, for the trained model to continue."""
        return ""

    def error(self, dev: Mapping[str, float]) -> float:
        """Returns the metric that is lowest for the best checkpoint."""
        return dev["loss"]

    @abc.abstractmethod
    def loss(
        self, parameters: Parameters, carried: Any, batch: Any, rngs: RowRngs
    ) -> tuple[LossSum, Any]:
        """Returns the loss of some rows, and what they carry into the next step."""

    @abc.abstractmethod
    def evaluator(self, mesh: Mesh) -> Evaluator:
        """Returns the evaluation on held-out data."""

    @abc.abstractmethod
    def save_assets(self, folder: Path) -> None:
        """Writes what a run folder needs besides weights, such as the tokenizer."""

    def load_assets(self, folder: Path) -> None:  # noqa: B027 (optional)
        """Takes up what `save_assets` wrote when the run began. It is called before resuming."""
