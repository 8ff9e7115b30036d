"""How devices form a mesh, and how rows and parameters are laid over it.

Each device along `data` and `fsdp` runs a model's code on its own rows. What lies along `model` is
left to the compiler, which follows the layout of the parameters.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from longloom.common.base.errors import require
from longloom.common.base.shard import Shard
from longloom.common.nn.fsdp import Split
from longloom.common.nn.matrices import as_arrays
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.parallel.compiling import jit

AXES = DATA, FSDP, MODEL = "data", "fsdp", "model"
ROW_AXES = DATA, FSDP
EVERYWHERE, BY_ROWS = PartitionSpec(), PartitionSpec(ROW_AXES)

# The parameter axes that `model` splits. It takes the first that a parameter has and that divides.
# `fsdp` takes the longest of the other axes that divides.
_SPLIT_BY_MODEL = ("expert", "heads", "qkv", "mlp")


def parse_mesh(text: str) -> tuple[int, ...]:
    """Returns the sizes of the axes in their order."""
    parts = [
        re.fullmatch(rf" *({'|'.join(AXES)}) *= *([1-9]\d{{0,4}}) *", x) for x in text.split(",")
    ]
    sizes = {part[1]: int(part[2]) for part in parts if part}
    require(
        len(sizes) == len(parts),
        f"--mesh {text} is not understood. Write data=A,fsdp=B,model=C, or some of the three.",
    )
    return tuple(sizes.get(axis, 1) for axis in AXES)


def mesh_of(devices: Any, sizes: Sequence[int] = (-1, 1, 1)) -> Mesh:
    return Mesh(np.array(devices).reshape(sizes), AXES)


def describe_mesh(mesh: Mesh) -> str:
    split = ",".join(f"{axis}={size}" for axis, size in mesh.shape.items() if size > 1)
    described = f"{mesh.size} x {mesh.devices.flat[0].device_kind}"
    return f"{described} ({split})" if splits_parameters(mesh) else described


def splits_parameters(mesh: Mesh) -> bool:
    return mesh.size > mesh.shape[DATA]


def row_groups(mesh: Mesh) -> int:
    """Returns into how many parts the mesh cuts a batch."""
    return math.prod(mesh.shape[axis] for axis in ROW_AXES)


def own_rows(mesh: Mesh) -> Shard:
    """Returns the part of each batch that this process's devices hold."""
    groups = mesh.devices.reshape(row_groups(mesh), -1)
    own = [i for i, group in enumerate(groups) if set(group) & set(mesh.local_devices)]
    return Shard(own[0], own[-1] + 1, len(groups))


def split_of(name: str, shape: Sequence[int], axes: Sequence[str], mesh: Mesh) -> PartitionSpec:
    """Returns the layout of a parameter, or of optimizer state, which may have no `axes`."""
    split: list[str | None] = [None] * len(shape)
    wanted = [axes.index(axis) for axis in _SPLIT_BY_MODEL if axis in axes]
    count = mesh.shape[MODEL]
    if wanted and count > 1:
        dividing = [i for i in wanted if shape[i] % count == 0]
        require(
            dividing or "embed" not in axes,
            f"--mesh model={count} does not divide {shape[wanted[0]]}, the size of the "
            f"`{axes[wanted[0]]}` axis of {name}.",
        )
        for i in dividing[:1]:
            split[i] = MODEL
    free = [i for i, size in enumerate(shape) if not split[i] and size % mesh.shape[FSDP] == 0]
    if free and mesh.shape[FSDP] > 1:
        split[max(free, key=lambda i: shape[i])] = FSDP
    return PartitionSpec(*split)


def parameter_layout(abstract_model: AbstractModel[Any], mesh: Mesh) -> dict[str, NamedSharding]:
    return {
        name: NamedSharding(mesh, split_of(name, shape.shape, abstract_model.axes[name], mesh))
        for name, shape in abstract_model.shapes.items()
    }


def fsdp_splits(abstract_model: AbstractModel[Any], mesh: Mesh) -> dict[str, PartitionSpec]:
    """Returns the layout of the parameters as `on_each_group` takes it: without `model`."""
    return {
        name: PartitionSpec(*(axis if axis == FSDP else None for axis in layout.spec))
        for name, layout in parameter_layout(abstract_model, mesh).items()
    }


def gathered_on_use(parts: Parameters, splits: Mapping[str, PartitionSpec]) -> Parameters:
    """Takes what one group of rows holds of the parameters."""
    return {
        name: Split(x, tuple(splits[name]).index(FSDP), FSDP) if FSDP in splits[name] else x
        for name, x in parts.items()
    }


def place(tree: Any, layout: Any) -> Any:
    """Puts arrays on devices. Each process has them whole, and nothing is sent between hosts."""

    def one(sharding: NamedSharding, x: Any) -> Any:
        if sharding.is_fully_addressable or getattr(x, "sharding", None) == sharding:
            return jax.device_put(x, sharding)
        return jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__)

    return jax.tree.map(lambda at, part: jax.tree.map(lambda x: one(at, x), part), layout, tree)


def place_parameters(
    parameters: Parameters, abstract_model: AbstractModel[Any], mesh: Mesh
) -> Parameters:
    layout: Mapping[str, NamedSharding] = parameter_layout(abstract_model, mesh)
    return place(as_arrays(parameters), {name: layout[name] for name in parameters})


def place_rows(rows: Any, mesh: Mesh) -> Any:
    return place(rows, NamedSharding(mesh, BY_ROWS))


def on_each_group(function: Callable[..., Any], mesh: Mesh, inputs: Any, outputs: Any) -> Any:
    """Runs a function once for each group of rows."""
    manual = set(ROW_AXES if mesh.shape[MODEL] > 1 else AXES)
    return jax.shard_map(
        function, mesh=mesh, in_specs=inputs, out_specs=outputs, axis_names=manual, check_vma=False
    )


def by_rows(function: Callable[[Any, Any], Any], mesh: Mesh) -> Callable[[Any, Any], Any]:
    """Compiles a function of parameters and rows. Every process can read all of its result."""
    mapped = on_each_group(function, mesh, (EVERYWHERE, BY_ROWS), BY_ROWS)
    compiled = jit(mapped, mesh, out_shardings=readable(mesh))
    return lambda parameters, rows: compiled(parameters, place_rows(rows, mesh))


def readable(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, EVERYWHERE if mesh.is_multi_process else BY_ROWS)
