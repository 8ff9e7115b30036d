"""Model FLOPs: the arithmetic that a step needs, whatever more it does. See docs/scaling.md."""

import re

from jax.sharding import Mesh

from longloom.common.training.optimizers import TABLE_AXES
from longloom.common.training.task import Task

# Dense 16-bit TFLOP/s of one JAX device. The first that matches whole words of its kind counts.
_PEAKS = {
    "H100 PCIe": 756,
    "H[12]00 NVL": 835,
    "H100|G?H200": 989,
    "A100": 312,
    "V100S?": 125,
    "TPU v4 lite": 138,
    "TPU v4": 275,
    "TPU v5( lite|e)": 197,
    "TPU v5p?": 459,
    "TPU v6( lite|e)": 918,
}


def per_token(task: Task) -> float:
    """Six for each weight that a token is multiplied by, and four if the weight is frozen."""
    total = 0.0
    for name, axes in task.abstract_model.axes.items():
        shape = task.abstract_model.shapes[name]
        if len(axes) > 1 and (axes[0] not in TABLE_AXES or name in task.tied):
            used = shape.size / (shape.shape[0] if axes[0] == "expert" else 1)
            total += used * (4 if name in task.frozen else 6)
    return total


def peak(mesh: Mesh) -> float | None:
    kind = mesh.devices.flat[0].device_kind
    rates = (rate for name, rate in _PEAKS.items() if re.search(rf"\b({name})\b", kind))
    return next((1e12 * mesh.size * rate for rate in rates), None)
