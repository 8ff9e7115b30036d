"""What run.json says of a run: which command may resume it, and what its folder is called."""

import dataclasses
import hashlib
import importlib.metadata
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from longloom.common.base import settings
from longloom.common.base.files import PathLike
from longloom.common.base.formats import Format, Record

# Since version 2, a checkpoint may leave its frozen parameters to the folder `frozen`.
FORMAT = Format("longloom.run", [lambda record: record])
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Description:
    family: str
    config: Any
    fingerprints: Mapping[str, str] = dataclasses.field(default_factory=dict)
    former_fingerprints: Mapping[str, str] = dataclasses.field(default_factory=dict)
    source: PathLike | None = None
    """The weights that the run starts from."""
    free: Collection[str] = ()
    """The settings that may change when it resumes."""
    tolerated: Collection[str] = ()
    """More of those, which are in the folder's name all the same."""

    def record(self, resumed: Record | None = None) -> Record:
        """A run that resumes keeps the entries that it was named after."""
        config, data = settings.flatten(self.config), self.fingerprints
        if resumed:
            config = resumed["config"] | {name: config[name] for name in self.free}
            data = resumed["data"]
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        return {"family": self.family, "config": config, "data": data, "versions": versions}

    def folder_name(self, record: Record) -> str:
        """Returns the default folder of the run with this record, if it began from `source`."""
        named = {**record["config"], **record["data"]}
        fixed = {name: value for name, value in named.items() if name not in self.free}
        source = self.source and str(Path(self.source).resolve())
        return f"{self.family}-{digest([fixed, source])}"

    def conflicts(self, config: Any, fingerprints: Mapping[str, str]) -> list[str]:
        """Lists what keeps this from resuming a run that has the given config and data."""
        before = settings.flatten(config) | dict(fingerprints)
        now = settings.flatten(self.config) | dict(self.fingerprints)
        for name, former in self.former_fingerprints.items():
            if before.get(name) == former:
                before[name] = now[name]
        return [
            f"{name} was {before.get(name)!r} and is now {value!r}"
            for name, value in now.items()
            if before.get(name) != value and name not in (*self.free, *self.tolerated)
        ]


def digest(record: object) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()[:8]
