"""Reads the weights in a Hugging Face folder, without PyTorch and without running pickled code."""

import collections
import os
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import safetensors

from longloom.common.base import hub
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import read_json
from longloom.common.base.pickles import load_plain

_Reader = Callable[[], np.ndarray]
_STORAGES = {
    "Float": np.float32,
    "Double": np.float64,
    "Half": np.float16,
    "BFloat16": jnp.bfloat16,
    "Long": np.int64,
    "Byte": np.uint8,
    "Bool": np.bool_,
}
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


class _Tensor(NamedTuple):
    storage: tuple[Any, str]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self, data: bytes) -> np.ndarray:
        items = np.frombuffer(data, self.storage[0])
        grids = np.indices(self.shape, sparse=True)
        return items[self.offset + sum(i * n for i, n in zip(grids, self.strides, strict=True))]


_STAND_INS = {
    "collections.OrderedDict": collections.OrderedDict,
    "torch._utils._rebuild_tensor_v2": lambda *arguments: _Tensor(*arguments[:4]),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    **{f"torch.{name}Storage": np.dtype(dtype) for name, dtype in _STORAGES.items()},
}


def download_weights(name: str, *others: str) -> Path:
    """Returns the cached folder of a Hub model, with its weights and these other files."""
    for file in others:
        hub.download(name, [file])
    folder = hub.download(name, *([file] for file in _WEIGHT_FILES))
    for file in _shards(folder):
        hub.download(name, [file])
    return folder


def _shards(folder: Path) -> list[str]:
    """Returns the files that an index names, if the first choice of weights is an index."""
    first = next((folder / name for name in _WEIGHT_FILES if (folder / name).exists()), folder)
    if first.suffix != ".json" or first == folder:
        return []
    places = read_json(first).get("weight_map")
    names = set(map(str, places.values())) if isinstance(places, dict) else set()
    require(
        names and all(Path(name).name == name for name in names),
        f"{first} is damaged: its weight_map must name files beside it.",
    )
    return sorted(names)


def find_weights(folder: Path) -> list[Path]:
    files = [folder / name for name in _shards(folder)]
    for file in files:
        require(file.is_file(), f"{file} is missing: it is one of the model's {len(files)} shards.")
    files = (
        files or sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    )
    require(files, f"{folder} has neither model.safetensors nor pytorch_model.bin.")
    return files


def read_weights(folder: Path) -> dict[str, np.ndarray]:
    return {name: read() for name, read in open_weights(folder).items()}


def open_weights(folder: Path) -> dict[str, _Reader]:
    """Returns a function for each tensor, which reads it."""
    weights: dict[str, _Reader] = {}
    for file in find_weights(folder):
        opener = _open_safetensors if file.suffix == ".safetensors" else _open_bin
        for name, read in _guarded(file, partial(opener, file)).items():
            weights[name] = partial(_guarded, file, read)
    return weights


def _guarded(file: Path, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except UserError:
        raise
    except (safetensors.SafetensorError, zipfile.BadZipFile, LookupError, ValueError) as error:
        raise UserError(f"{file} is damaged: {error}.") from None


def _open_safetensors(path: Path) -> dict[str, _Reader]:
    def read(name: str) -> np.ndarray:
        with safetensors.safe_open(path, framework="numpy") as file:
            return file.get_tensor(name)

    with safetensors.safe_open(path, framework="numpy") as file:
        return {name: partial(read, name) for name in file.keys()}  # noqa: SIM118 (no mapping)


def _open_bin(path: Path) -> dict[str, _Reader]:
    if not zipfile.is_zipfile(path):
        return _open_old_bin(path)

    def read(tensor: _Tensor) -> np.ndarray:
        with zipfile.ZipFile(path) as archive:
            return tensor.read(archive.read(f"{root}/data/{tensor.storage[1]}"))

    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].partition("/")[0]
        tensors = _unpickle(archive.open(f"{root}/data.pkl"), path)
    return {name: partial(read, tensor) for name, tensor in tensors.items()}


def _open_old_bin(path: Path) -> dict[str, _Reader]:
    """Before PyTorch 1.6: three pickles of preamble, the tensors, their keys, and their data."""
    places: dict[str, tuple[int, int]] = {}

    def read(tensor: _Tensor) -> np.ndarray:
        offset, size = places[tensor.storage[1]]
        with path.open("rb") as file:
            file.seek(offset)
            return tensor.read(file.read(size))

    with path.open("rb") as file:
        for _ in range(3):
            load_plain(file, path)
        tensors = _unpickle(file, path)
        sizes = {key: dtype.itemsize for dtype, key in (t.storage for t in tensors.values())}
        for key in load_plain(file, path):
            size = int.from_bytes(file.read(8), "little") * sizes[key]
            places[key] = file.tell(), size
            file.seek(size, os.SEEK_CUR)
    return {name: partial(read, tensor) for name, tensor in tensors.items()}


def _unpickle(file: IO[bytes], path: Path) -> dict[str, _Tensor]:
    tensors = load_plain(file, path, _STAND_INS, persistent_load=lambda saved: saved[1:3])
    require(
        isinstance(tensors, dict) and all(isinstance(t, _Tensor) for t in tensors.values()),
        f"{path} is not a dictionary of tensors.",
    )
    return tensors
