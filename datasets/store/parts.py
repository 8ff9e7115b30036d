"""A dataset that several jobs write: each fills a sub-folder with a whole dataset of its own."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from longloom.common.base.buckets import locate
from longloom.common.base.errors import first_few, require
from longloom.common.base.files import PathLike, expand
from longloom.common.base.flags import Flag
from longloom.common.base.formats import Format
from longloom.common.base.logs import log
from longloom.common.base.shard import WHOLE, Shard

MANIFEST = "manifest.json"
SHARD_FLAG = Flag("shard", str, "I/N: write part I, from 0, of N parts that share --output.")
_NAME = re.compile(r"shard-(\d+)-of-(\d+)")
Item = TypeVar("Item")


def parse_shard(shard: str | None) -> Shard:
    return WHOLE if shard is None else Shard.parse(shard)


def output_folder(output: PathLike, own_shard: Shard) -> Path:
    folder = locate(output)
    if own_shard.parts == 1:
        return folder
    others = [
        x.name for x in folder.glob("[!.]*") if not x.name.endswith(f"-of-{own_shard.parts:05}")
    ]
    require(
        not others, f"{output} holds {others[:1]}, which is no part of {own_shard.parts} shards."
    )
    return folder / f"shard-{own_shard.start:05}-of-{own_shard.parts:05}"


def split_work(files: Sequence[Path], own_shard: Shard) -> tuple[Sequence[Path], Shard]:
    """Returns a job's files, and its share of what they hold: all, if there are enough files."""
    if len(files) < own_shard.parts:
        return files, own_shard
    return files[own_shard.start :: own_shard.parts], WHOLE


def every_nth(items: Iterable[Item], own_shard: Shard) -> Iterator[Item]:
    return itertools.islice(items, own_shard.start, None, own_shard.parts)


def dataset_folders(source: PathLike | None) -> list[Path]:
    """Returns the datasets that a folder or a glob names. Raw input names none."""
    if not source:
        return []
    named = expand(locate(source))
    found = [[x] if (x / MANIFEST).is_file() else sorted(x.glob("shard-*-of-*/")) for x in named]
    return list(itertools.chain(*found)) if all(found) else []


def check_complete(folders: Sequence[Path], source: PathLike, may_lack: bool) -> None:
    matches = [_NAME.fullmatch(folder.name) for folder in folders]
    names = {(int(x[1]), int(x[2])) for x in matches if x}
    lacking = [f"{i}/{n}" for n in {n for _, n in names} for i in range(n) if (i, n) not in names]
    if lacking and folders != [locate(source)]:
        fault = f"{source} lacks {len(lacking)} shard(s): {first_few(lacking)}."
        require(may_lack, f"{fault} Write them with --shard, or name one shard's own folder.")
        log.warning(fault)


def read_manifests(folders: Sequence[Path], kind: Format, *alike: str) -> list[dict[str, Any]]:
    manifests = [kind.read(folder / MANIFEST) for folder in folders]
    for folder, manifest in zip(folders, manifests, strict=True):
        for name in alike:
            require(manifest[name] == manifests[0][name], f"{folder} differs in its {name}.")
    return manifests
