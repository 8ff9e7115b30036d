"""The loss of a set of pairs."""

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.parallel import meshes
from longloom.common.training.scorer import Scorer
from longloom.gpt2_qa.examples import Examples
from longloom.gpt2_qa.model import Gpt2
from longloom.gpt2_qa.packing import Row, scoring_batches

_ROW_TOKENS = 1024


def rows_loss(model: Gpt2, rows: Row) -> tuple[Array, Array]:
    """Returns the loss in nats of a device's one row, and the number of its labels."""
    return model.summed_loss(jax.tree.map(lambda x: x.squeeze(0), rows))


class PairScorer(Scorer[Row]):
    def __init__(self, abstract_model: AbstractModel[Gpt2], mesh: Mesh, examples: Examples):
        def score(parameters: Parameters, carried: None, rows: Row) -> tuple[Array, None]:
            return rows_loss(abstract_model.bind(parameters), rows)[0][None], None

        super().__init__(score, abstract_model, mesh)
        self._labels = int(examples.sizes[:, 1].sum())
        groups = meshes.row_groups(mesh)
        pairs = min(_ROW_TOKENS / examples.sizes[:, 0].mean(), len(examples) / groups)
        self._batches = scoring_batches(examples, int(np.ceil(pairs)) * groups, groups)

    def loss(self, parameters: Parameters) -> dict[str, float]:
        sums = [nats for _, nats in self(parameters, self._batches)]
        return {"tokens": self._labels, "loss": float(np.sum(sums, dtype=float)) / self._labels}
