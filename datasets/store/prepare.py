"""Opens what `--train`, `--dev` and `--data` name. Raw input is tokenized once and cached."""

import dataclasses
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from longloom.common.base.buckets import BucketPath
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, cached_folder, read_json
from longloom.common.base.logs import log
from longloom.common.base.sources import Reading, lacks_field
from longloom.datasets.documents import default_tokenizer, encode_files, find_inputs
from longloom.datasets.store import parts, shards
from longloom.datasets.store.shards import TokenStore
from longloom.tokenize.tokenizer import Tokenizer

_VERIFIED_TOKENS = 1 << 28  # Up to here, reading it all first takes about a second.
_READER_VERSION = 2  # Raised whenever some file is read differently, so that it is read again.


def is_dataset(source: PathLike | None) -> bool:
    return bool(parts.dataset_folders(source))


def stored_format(source: PathLike) -> str | None:
    return next(
        (read_json(x / parts.MANIFEST).get("format") for x in parts.dataset_folders(source)), None
    )


def open_dataset(
    source: PathLike,
    tokenizer: Tokenizer | None = None,
    encoding: str = "utf-8",
    *,
    partial: bool = False,
) -> TokenStore:
    """Without a tokenizer, a dataset uses its own and raw text uses bytes."""
    folders = parts.dataset_folders(source) or [_prepared(source, tokenizer, encoding)]
    parts.check_complete(folders, source, partial)
    dataset = TokenStore(folders)
    check_dataset(dataset, source, tokenizer)
    return dataset


def check_dataset(dataset: TokenStore, source: PathLike, tokenizer: Tokenizer | None) -> None:
    if tokenizer:
        require(
            tokenizer.fingerprint == dataset.tokenizer.fingerprint,
            f"{source} was written with the tokenizer {dataset.tokenizer.fingerprint}, "
            f"not {tokenizer.fingerprint}. Give the raw text, or write the dataset again.",
        )
    if dataset.counts["tokens"] <= _VERIFIED_TOKENS:
        dataset.verify()


def cached(
    files: Sequence[Path], tokenizer: Tokenizer, settings: object, write: Callable[[Path], object]
) -> Path:
    """Returns the folder that `write` has filled, now or earlier, from the same input."""
    identity = [settings, tokenizer.fingerprint, tokenizer.read_tags, *map(_identity, files)]
    return cached_folder("datasets", [_READER_VERSION, *identity], write)


def _prepared(source: PathLike, asked: Tokenizer | None, encoding: str) -> Path:
    inputs = find_inputs(source, Reading(encoding=encoding))
    files, reading = inputs.files, inputs.reading
    if reading.field and all(lacks_field(file, reading) for file in files):
        log.warning(f"{source} has no field `text`, so all of it is read as plain text.")
        inputs = inputs._replace(reading=dataclasses.replace(reading, field=""))
    tokenizer = asked or default_tokenizer(files)

    def write(folder: Path) -> None:
        encoded = encode_files(inputs, tokenizer)
        shards.write_shards(encoded, tokenizer, folder, source, shards.SHARD_TOKENS)

    return cached(files, tokenizer, (shards.FORMAT, inputs.reading), write)


def _identity(file: Path) -> object:
    if not file.is_file():  # A pipe never gives the same text twice.
        return uuid.uuid4()
    status = file.stat()
    if isinstance(file, BucketPath):
        return str(file), status
    return str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns
