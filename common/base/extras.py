"""Imports what only some users install."""

import os
from typing import Any

from longloom.common.base.errors import UserError


def import_tensorflow(needed_by: str) -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        import tensorflow
    except ImportError:
        raise UserError(
            f"{needed_by} needs TensorFlow, and so Python 3.13 or older. In Longloom's folder, "
            "run: pip install '.[tensorflow]'"
        ) from None
    if tensorflow.config.get_visible_devices("GPU"):  # It would take the memory that JAX needs.
        tensorflow.config.set_visible_devices([], "GPU")
    return tensorflow
