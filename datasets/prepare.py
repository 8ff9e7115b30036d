"""Opens what `--train`, `--dev` and `--data` name. Raw input is tokenized once and cached."""

import hashlib
import uuid
from pathlib import Path

from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike, cache_folder, new_folder
from longloom.common.base.sources import Reading
from longloom.datasets import shards
from longloom.datasets.documents import default_tokenizer, encode_files, find_inputs
from longloom.datasets.shards import Shards
from longloom.tokenize.tokenizer import Tokenizer

_VERIFIED_TOKENS = 1 << 28  # Up to here, reading it all first takes about a second.


def is_dataset(source: PathLike | None) -> bool:
    return source is not None and Path(source, shards.MANIFEST).expanduser().is_file()


def open_dataset(source: PathLike, tokenizer: Tokenizer | None = None) -> Shards:
    """Without a tokenizer, a dataset uses its own and raw text uses bytes."""
    folder = Path(source).expanduser() if is_dataset(source) else _prepared(source, tokenizer)
    dataset = Shards(folder)
    if tokenizer:
        require(
            tokenizer.fingerprint == dataset.tokenizer.fingerprint,
            f"{source} was written with the tokenizer {dataset.tokenizer.fingerprint}, "
            f"not {tokenizer.fingerprint}. Give the raw text, or write the dataset again.",
        )
    if dataset.manifest["tokens"] <= _VERIFIED_TOKENS:
        dataset.verify()
    return dataset


def _prepared(source: PathLike, tokenizer: Tokenizer | None) -> Path:
    files = find_inputs(source)
    tokenizer = tokenizer or default_tokenizer(files)
    identity = repr([shards.FORMAT, tokenizer.fingerprint, *map(_identity, files)])
    folder = cache_folder("datasets") / hashlib.sha256(identity.encode()).hexdigest()[:20]
    if not (folder / shards.MANIFEST).exists():
        try:
            with new_folder(folder) as staged:
                parts = encode_files(files, tokenizer, Reading())
                shards.write_shards(parts, tokenizer, staged, source, shards.SHARD_TOKENS)
        except (OSError, UserError):
            if not (folder / shards.MANIFEST).exists():  # Else another process has just made it.
                raise
    return folder


def _identity(file: Path) -> object:
    if not file.is_file():  # A pipe never gives the same text twice.
        return uuid.uuid4()
    status = file.stat()
    return str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns
