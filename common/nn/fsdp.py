"""Parameters of which each device holds a part. They are whole only while their layer runs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from longloom.common.nn.tiling import platform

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
    checkpointed = jax.checkpoint(lambda layer: run(layer, *inputs), policy=policy)
    return _in_order(checkpointed, layer) if platform() == "cpu" else checkpointed(layer)


def after(tree: Tree, earlier: Any) -> Tree:
    """Returns the same values, which XLA can neither compute before `earlier` nor reuse."""
    zero = sum(0 * x[(0,) * x.ndim] for x in jax.tree.leaves(earlier) if _is_float(x))
    # XLA cannot fuse through a collective. It would otherwise copy all that leads to `zero`.
    zero = jax.lax.pmax(jnp.float32(zero), jax.sharding.get_abstract_mesh().manual_axes)
    return jax.tree.map(lambda x: x + jnp.asarray(zero, x.dtype) if _is_float(x) else x, tree)


def _in_order(function: Callable[[Any], Result], layer: Any) -> Result:
    """XLA's CPU compiler ignores a checkpoint's barriers, and would keep every gathered layer."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(layer)

    def flat(parameters: list[Array], inputs: list[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(closed.jaxpr, inputs, *parameters)

    def backward(pull: Any, doutputs: list[Array]) -> Any:
        dparameters, dinputs = after(pull, doutputs)(doutputs)
        return dparameters, after(dinputs, dparameters)

    ordered = jax.custom_vjp(flat)
    ordered.defvjp(functools.partial(jax.vjp, flat), backward)
    outputs = ordered(jax.tree.leaves(layer), list(closed.consts))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _is_float(x: Any) -> bool:
    return isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jnp.floating) and x.size > 0


def _is_split(x: Any) -> bool:
    return isinstance(x, Split)
