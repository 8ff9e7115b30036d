"""The kinds of JSON file that we store, their versions, and the way from older ones to today's."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from longloom.common.base.errors import UserError, require
from longloom.common.base.files import read_json, write_atomically

Record = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Format:
    name: str
    migrations: Sequence[Callable[[Record], Record]] = dataclasses.field(default=(), repr=False)
    """The first turns a record of version 1 into one of version 2, and so on."""
    version: int = dataclasses.field(init=False)
    """The one that this release writes."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "version", 1 + len(self.migrations))

    def write(self, path: Path, record: Mapping[str, Any]) -> None:
        record = {"format": self.name, "format_version": self.version, **record}
        write_atomically(path, json.dumps(record, indent=2).encode() + b"\n")

    def read(self, path: Path) -> Record:
        """Returns the record in today's version. The file stays as it is."""
        record = read_json(path)
        require(record.get("format") == self.name, f"{path} is not a {self.name} file.")
        version = record.get("format_version")
        if type(version) is not int or version < 1:
            raise UserError(f"{path} is damaged: its format version is {version!r}.")
        require(
            version <= self.version,
            f"{path} has format version {version}, and this release reads up to version "
            f"{self.version}. Upgrade Longloom.",
        )
        for migrate in self.migrations[version - 1 :]:
            record = migrate(record)
        return record | {"format_version": self.version}
