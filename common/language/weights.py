"""A trained model's weights as decoding takes them: placed, laid out, and in 8 bits if asked."""

import dataclasses
from typing import Any, TypeVar

import jax
import numpy as np

from longloom.common.base.logs import log
from longloom.common.language.network import LanguageModel
from longloom.common.nn.matrices import Matrix, by_outputs
from longloom.common.nn.parameters import Parameters
from longloom.common.parallel import meshes
from longloom.common.parallel.compiling import release_freed_memory

Model = TypeVar("Model", bound=LanguageModel)

_LARGE_MATRIX = 1 << 18
_SHORTEST_SIDE = 64  # Thinner matrices, such as routers, are few and decide much.


def quantized(model: Model) -> Model:
    """Returns the model with its matrices rounded to 8 bits. Activations keep their precision."""
    rounded = {
        name: Matrix.in_8_bits(by_outputs(name, np.asarray(x)))
        for name, x in model.parameters.items()
        if _is_matrix(model, name) and min(x.shape) >= _SHORTEST_SIDE
    }
    share = sum(x.values.size for x in rounded.values()) / model.abstract_model.size
    log.info(f"{share:.0%} of the weights are now in 8 bits.")
    return dataclasses.replace(model, parameters=model.parameters | rounded)


def placed_for_decoding(model: LanguageModel) -> Parameters:
    """They lie on one device, unless the mesh splits them."""
    if meshes.splits_parameters(model.mesh) and not model.mesh.is_multi_process:
        return meshes.place_parameters(model.parameters, model.abstract_model, model.mesh)
    device, placed = model.mesh.local_devices[0], dict[str, Any]()
    for name, x in model.parameters.items() if device.platform == "cpu" else ():
        if _is_matrix(model, name) and x.size >= _LARGE_MATRIX:
            placed[name] = Matrix(jax.device_put(by_outputs(name, x), device))
            if isinstance(x, np.ndarray):  # A view takes its place, so that it is not held twice.
                model.parameters[name] = by_outputs(name, np.asarray(placed[name].values))
    release_freed_memory()
    return jax.device_put(model.parameters | placed, device)


def _is_matrix(model: LanguageModel, name: str) -> bool:
    if isinstance(model.parameters[name], Matrix):
        return False
    return name.endswith(".kernel") or name in model.output_tables
