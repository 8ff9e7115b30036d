"""Parameters as a flat dictionary of named arrays: what optimizers and checkpoints see."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import jax
from flax import nnx

from longloom.common.base.errors import first_few, require
from longloom.common.nn.tiling import platform

Parameters = dict[str, Any]
Model = TypeVar("Model", covariant=True)


def _variables(model: Any) -> dict[str, Any]:
    flat = nnx.to_flat_state(nnx.state(model))
    return {".".join(map(str, path)): variable for path, variable in flat}


def parameters_of(model: Any) -> Parameters:
    return {name: variable.get_value() for name, variable in _variables(model).items()}


def _host_that_draws(layout: Mapping[str, Any]) -> jax.Device | None:
    """A GPU compiles a kernel for each draw, which is slow. But a split model may fit no host."""
    is_whole = all(at.is_fully_replicated and at.is_fully_addressable for at in layout.values())
    has_cpu = "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    is_wanted = platform() == "gpu" and is_whole and has_cpu
    return jax.local_devices(backend="cpu")[0] if is_wanted else None


class AbstractModel(Generic[Model]):
    """A model without its values: the shapes and axis names of its parameters."""

    def __init__(self, build: Callable[[nnx.Rngs], Model]):
        self._build = build
        abstract = jax.eval_shape(lambda: build(nnx.Rngs(0)))
        self.shapes: dict[str, jax.ShapeDtypeStruct] = parameters_of(abstract)
        self.axes: dict[str, tuple[str, ...]] = {
            name: variable.axes for name, variable in _variables(abstract).items()
        }
        names = {id(shape): name for name, shape in self.shapes.items()}
        leaves, self._structure = jax.tree.flatten(abstract)
        self._order = [names[id(leaf)] for leaf in leaves]

    @property
    def size(self) -> int:
        return sum(math.prod(shape.shape) for shape in self.shapes.values())

    def initialize(
        self, seed: int, given: Mapping[str, Any] | None = None, layout: Any = None
    ) -> Parameters:
        """Draws the parameters that are not given, and places each in its `layout`."""
        known = dict(given or {})

        def draw(key: jax.Array) -> Parameters:
            drawn = parameters_of(self._build(nnx.Rngs(key)))
            return {name: value for name, value in drawn.items() if name not in known}

        key = jax.random.fold_in(jax.random.key(seed), 2**32 - 1)  # No step has this key.
        layout = layout and {name: at for name, at in layout.items() if name not in known}
        if known.keys() >= self.shapes.keys():
            return known
        if host := _host_that_draws(layout or {}):
            drawn = jax.device_get(jax.jit(draw)(jax.device_put(key, host)))
            return known | jax.device_put(drawn, layout)
        return known | jax.jit(draw, out_shardings=layout)(key)

    def bind(self, parameters: Parameters) -> Model:
        return jax.tree.unflatten(self._structure, [parameters[name] for name in self._order])

    def check(
        self,
        parameters: Mapping[str, Any],
        source: object,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        """Refuses parameters that are missing, unknown or misshapen, naming them together."""
        faults = [f"{name} is missing" for name in self.shapes if name not in parameters]
        for name, value in parameters.items():
            called = f"{name} ({aliases[name]})" if aliases else name
            if name not in self.shapes:
                faults.append(f"{called} has no place in the model")
            elif value.shape != self.shapes[name].shape:
                faults.append(f"{called} has shape {value.shape}, not {self.shapes[name].shape}")
        require(not faults, f"{source} does not fit the model: {first_few(faults)}.")
