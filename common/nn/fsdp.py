"""Parameters of which each device holds a part. They are whole only while their layer runs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jaxtyping import Array

Tree = TypeVar("Tree")
Result = TypeVar("Result")


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["part"], meta_fields=["axis", "mesh_axis"]
)
@dataclasses.dataclass(frozen=True)
class Split:
    """Stands in for a parameter. Reading it gathers it, and its gradient is scattered back."""

    part: Array
    axis: int
    mesh_axis: str

    def __getitem__(self, index: Any) -> Array:
        return jax.lax.all_gather(self.part, self.mesh_axis, axis=self.axis, tiled=True)[index]


def whole(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x[...] if _is_split(x) else x, tree, is_leaf=_is_split)


def has_splits(tree: Any) -> bool:
    return any(map(_is_split, jax.tree.leaves(tree, is_leaf=_is_split)))


def releasing(run: Callable[..., Result], layer: Any, *inputs: Any) -> Result:
    """Runs a layer. If it is split, the backward pass gathers it again, and keeps only products."""
    if not has_splits(layer):
        return run(layer, *inputs)
    policy = jax.checkpoint_policies.dots_with_no_batch_dims_saveable
    return jax.checkpoint(lambda layer: run(layer, *inputs), policy=policy)(layer)


def _is_split(x: Any) -> bool:
    return isinstance(x, Split)
