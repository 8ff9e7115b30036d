"""Reads old pickles without running their code: only plain data and arrays are admitted."""

import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from longloom.common.base.errors import UserError, require


def _latin1(text: str, encoding: str) -> bytes:
    """Stands in for `_codecs.encode`, through which protocol 2 stores bytes."""
    return text.encode("latin-1")


def _dtype(*arguments: Any) -> np.dtype:
    dtype = np.dtype(*arguments)
    if dtype.kind not in "biufO":
        raise pickle.UnpicklingError(f"it holds an array of type {dtype}")
    return dtype


def _blank_array(*_: Any) -> np.ndarray:
    """Stands in for NumPy's `_reconstruct`. The pickle's state then fills the array."""
    return np.empty(0, np.int8)


def _from_buffer(buffer: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(buffer, dtype).reshape(shape, order=order)


# `ndarray` itself stays out: called with a buffer, it would read any bytes as object pointers.
_ADMITTED: dict[str, Any] = {
    "_codecs.encode": _latin1,
    "numpy.dtype": _dtype,
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": _blank_array,
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
    "numpy.core.numeric._frombuffer": _from_buffer,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: Any, stand_ins: Mapping[str, Any]):
        super().__init__(file, encoding="latin1")
        self._admitted = {**_ADMITTED, **stand_ins}

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if full_name not in self._admitted:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return self._admitted[full_name]


def load_plain(
    file: Any,
    source: object,
    stand_ins: Mapping[str, Any] | None = None,
    persistent_load: Callable[[Any], Any] | None = None,
) -> Any:
    """Unpickles. `stand_ins` gives harmless replacements for further names, by dotted name."""
    unpickler: Any = _Unpickler(file, stand_ins or {})
    if persistent_load:
        unpickler.persistent_load = persistent_load
    try:
        return unpickler.load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise UserError(f"{source} is not a pickle of plain data and arrays: {error}.") from None


def holds_objects(path: Path) -> bool:
    with path.open("rb") as file:
        return _read_dtype(file, path).hasobject


def load_array(path: Path) -> np.ndarray:
    """Opens a .npy file: memory-mapped, or through `load_plain` if it holds objects."""
    with path.open("rb") as file:
        if _read_dtype(file, path).hasobject:
            array = load_plain(file, path)
            require(isinstance(array, np.ndarray), f"{path} holds no array.")
            return array
    try:
        return np.load(path, mmap_mode="r")
    except ValueError as error:
        raise UserError(f"{path} is damaged or cut short: {error}.") from None


def _read_dtype(file: IO[bytes], path: Path) -> np.dtype:
    require(
        file.read(2) != b"\x1f\x8b",
        f"{path} is gzipped, and arrays are read in place. Unpack it under the same name.",
    )
    file.seek(0)
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)[2]
        return np.lib.format.read_array_header_2_0(file)[2]
    except ValueError as error:
        raise UserError(f"{path} is not a .npy file: {error}.") from None
