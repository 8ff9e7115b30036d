"""Writes and reads named arrays: the only module that knows Orbax.

They are stored without a layout, so that any machine and any mesh can load them.
"""

import asyncio
import contextlib
import errno
import json
import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore
from orbax.checkpoint import checkpoint_managers as policies

from longloom.common.base.buckets import on_disk

Arrays = Mapping[str, np.ndarray]

UNFINISHED = "*.orbax-checkpoint-tmp*"
_MANIFEST = "manifest.ocdbt"
_OWN_STORE = "ocdbt.process_0"
_SPARE_BYTES = 1 << 18
_PLAIN_PATH = re.compile(r"[\w./-]+", re.ASCII)


def _unless_late(event: Any, usual: Any = sys.unraisablehook) -> None:
    """After one write fails, each of the others prints a traceback as it reports to nobody."""
    if str(event.exc_value) != "Event loop is closed":
        usual(event)


sys.unraisablehook = _unless_late
# Orbax logs a traceback for each error that it also raises, which we then explain.
logging.getLogger("absl").addFilter(lambda record: "orbax" not in record.pathname)


@contextlib.contextmanager
def saving_step(
    folder: Path,
    step: int,
    trees: Mapping[str, Arrays],
    *,
    commit: Callable[[Path], None],
    keep_last: int,
    keep: Collection[int],
) -> Iterator[None]:
    """Writes `folder/STEP/NAME` for each tree in the background, and waits for it on leaving.

    `commit` gets the written folder, and gives it its final name. Older steps are then removed.
    """

    class Staged(ocp.path.atomicity.AtomicRenameTemporaryPath):
        async def finalize(self) -> None:
            if self.get_final().name in trees:
                await super().finalize()
                return
            self._checkpoint_metadata_store.wait_until_finished()
            commit(folder / self.get().name)

    folder.mkdir(parents=True, exist_ok=True)
    _require_room(folder, *trees.values())
    options = ocp.CheckpointManagerOptions(
        preservation_policy=policies.AnyPreservationPolicy(
            [policies.LatestN(keep_last), policies.CustomSteps(list(keep))]
        ),
        temporary_path_class=Staged,
        multiprocessing_options=_alone(),
        create=False,
        save_root_metadata=False,
        lightweight_initialize=True,
    )
    handlers = {name: _handler() for name in trees}
    saved = ocp.args.Composite(**{name: ocp.args.PyTreeSave(dict(x)) for name, x in trees.items()})
    with (
        _plain_path(folder) as path,
        ocp.CheckpointManager(path, options=options, item_handlers=handlers) as manager,
    ):
        manager.save(step, args=saved, force=True)
        yield


def write_arrays(folder: Path, arrays: Arrays) -> None:
    _require_room(folder.parent, arrays)
    with _plain_path(folder.parent) as path, _checkpointer() as writer:
        writer.save(path / folder.name, dict(arrays))


def read_arrays(folder: Path, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """Reads those that are named, or all."""
    with on_disk(folder) as local, _readable(local) as path, _checkpointer() as reader:
        if names is None:
            return reader.restore(path)
        wanted = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
        some = ocp.args.PyTreeRestore(wanted, restore_args=wanted, partial_restore=True)
        return reader.restore(path, args=some)


def stored_names(folder: Path) -> list[str]:
    entries = json.loads((folder / "_METADATA").read_bytes())["tree_metadata"].values()
    return [entry["key_metadata"][0]["key"] for entry in entries]


def find_missing(folder: Path) -> str | None:
    """Names a file that `read_arrays` needs and does not have."""
    needed = [folder / "_METADATA", _store(folder) / _MANIFEST]
    return next((path.name for path in needed if not path.is_file()), None)


def forget_paths(folder: Path) -> None:
    """Orbax's markers name this machine's paths, and run folders are passed on."""
    for marker in folder.rglob("commit_success.txt"):
        marker.write_bytes(b"")


def _store(folder: Path) -> Path:
    """Under a path with `[`, earlier releases left only the writer's own store. It has all."""
    return folder if (folder / _MANIFEST).exists() else folder / _OWN_STORE


@contextlib.contextmanager
def _readable(folder: Path) -> Iterator[Path]:
    if _store(folder) == folder:
        with _plain_path(folder) as path:
            yield path
        return
    with tempfile.TemporaryDirectory() as view:
        for entry in [folder / "_METADATA", *_store(folder).iterdir()]:
            Path(view, entry.name).symlink_to(entry)
        yield Path(view)


@contextlib.contextmanager
def _plain_path(folder: Path) -> Iterator[Path]:
    """Orbax takes its paths for patterns and for URLs, so any other gets a link to stand for it."""
    if _PLAIN_PATH.fullmatch(str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory() as links:
        link = Path(links, "link")
        link.symlink_to(folder)
        yield link


def _require_room(folder: Path, *trees: Arrays) -> None:
    needed = sum(x.nbytes for arrays in trees for x in arrays.values()) + _SPARE_BYTES
    if shutil.disk_usage(folder).free < needed:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _alone() -> Any:
    """Each process writes by itself, so Orbax must not wait for the others."""
    own = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})


class _OwnArrays(ocp.type_handlers.NumpyHandler):
    """Orbax takes a NumPy array to be the same on every host, and writes only the first's."""

    async def serialize(self, values: Any, infos: Any, args: Any = None) -> list[Any]:
        async def write(value: np.ndarray, info: Any) -> None:
            await info.await_path_creation()
            base = {"driver": "file", "path": f"{info.parent_dir / _OWN_STORE}/"}
            store = {"driver": "ocdbt", "base": base, "path": info.name}
            spec = {"driver": "zarr", "kvstore": store, "metadata": {"compressor": None}}
            array = await tensorstore.open(
                spec, create=True, dtype=value.dtype, shape=value.shape, context=info.ts_context
            )
            await array.write(value, can_reference_source_data_indefinitely=True)

        await asyncio.gather(*map(write, values, infos))
        return []


def _handler() -> Any:
    """Orbax's defaults would copy the arrays, and compress them."""
    kind = _OwnArrays if jax.process_index() else ocp.type_handlers.NumpyHandler
    as_they_are = kind(deepcopy_host_arrays=False)
    types = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, as_they_are), (jax.Array, ocp.type_handlers.ArrayHandler())
    )
    return ocp.PyTreeCheckpointHandler(
        type_handler_registry=types, use_compression=False, multiprocessing_options=_alone()
    )


def _checkpointer() -> Any:
    return ocp.Checkpointer(_handler(), multiprocessing_options=_alone())
