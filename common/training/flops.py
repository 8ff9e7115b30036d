"""Model FLOPs: the arithmetic that a step needs, whatever more it does. See docs/scaling.md."""

from jax.sharding import Mesh

from longloom.common.training.optimizers import TABLE_AXES
from longloom.common.training.task import Task

# Dense 16-bit TFLOP/s of one JAX device. The first name that is in the device's kind counts.
_PEAKS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H100": 989,
    "H200": 989,
    "A100": 312,
    "V100": 125,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5": 459,
    "TPU v6 lite": 918,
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
    return next((1e12 * mesh.size * rate for name, rate in _PEAKS.items() if name in kind), None)
