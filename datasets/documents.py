"""Turns text files and tables into memory-mapped token shards, which any trainer reads.

longloom datasets documents --input books/ --output data/books --tokenizer books.model
"""

import collections
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, new_folder
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import ThrottledLog, log
from longloom.common.base.shard import WHOLE, Shard
from longloom.common.base.sources import (
    INPUT_FLAGS,
    TEXT_SUFFIXES,
    Part,
    Reading,
    as_tree,
    find_sources,
    read_parts,
)
from longloom.common.base.text import BLOCK_BYTES
from longloom.common.base.trees import INCLUDE_FLAG, SourceTree
from longloom.datasets.store import parts
from longloom.datasets.store.parts import MANIFEST
from longloom.datasets.store.shards import SHARD_TOKENS, Encoded, TokenStore, write_shards
from longloom.datasets.text import arrays
from longloom.tokenize.byte_level import GPT2_ORDER
from longloom.tokenize.load import (
    READ_TAGS_FLAG,
    TOKENIZER_FLAGS,
    load_tokenizer,
    tokenizer_from_flags,
)
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    *INPUT_FLAGS,
    INCLUDE_FLAG,
    Flag("output", str, "The folder to write. It must be new or empty.", required=True),
    *TOKENIZER_FLAGS,
    READ_TAGS_FLAG,
    Flag("split", str, "What makes a document: a `file`, a `line` or a whole `folder`.", "file"),
    Flag("workers", int, "Threads that tokenize. Default: one for each core."),
    parts.SHARD_FLAG,
]
_SUFFIXES = (*TEXT_SUFFIXES, ".npy")
_BATCH_PARTS = 4096


def write_documents(
    source: PathLike,
    output: PathLike,
    *,
    tokenizer: Tokenizer | None = None,
    reading: Reading | None = None,
    workers: int | None = None,
    shard: str | None = None,
) -> None:
    """Tokenizes a file, folder or glob into a new folder, which appears whole or not at all."""
    require(workers is None or workers >= 1, f"--workers {workers} must be at least 1.")
    inputs = find_inputs(source, reading or Reading())
    tokenizer = tokenizer or default_tokenizer(inputs.files)
    own_shard = parts.parse_shard(shard)
    with new_folder(parts.output_folder(output, own_shard)) as folder:
        if not inputs.continued:
            files, own_shard = parts.split_work(inputs.files, own_shard)
            inputs = inputs._replace(files=files)
        encoded = encode_files(inputs, tokenizer, workers, own_shard)
        write_shards(encoded, tokenizer, folder, source, SHARD_TOKENS)
        counts = TokenStore([folder]).counts
    log.info(f"Wrote {counts['documents']:,} documents, {counts['tokens']:,} tokens.")


class Inputs(NamedTuple):
    files: Sequence[Path]
    reading: Reading
    continued: frozenset[Path] = frozenset()


def find_inputs(source: PathLike, reading: Reading) -> Inputs:
    tree = as_tree(source, _SUFFIXES)
    if tree or reading.split == "folder":
        folders = (tree or SourceTree(source)).files(reading.encoding)
        continued = [x for files in folders for x in files[:-1] if reading.split == "folder"]
        plain = dataclasses.replace(reading, field="")
        return Inputs([x for files in folders for x in files], plain, frozenset(continued))
    files = find_sources(source, _SUFFIXES)
    for folder in {file.parent for file in files if _is_array(file)}:
        require(
            not (folder / MANIFEST).exists() and not any(folder.glob("tokens-00000.npy")),
            f"{source} takes in part of the dataset {folder}. A dataset is named by its own "
            f"folder alone, and needs its {MANIFEST}.",
        )
    return Inputs(files, reading)


def default_tokenizer(files: Sequence[Path]) -> Tokenizer:
    has_byte_ids = any(_is_array(file) and arrays.holds_documents(file) for file in files)
    return load_tokenizer(GPT2_ORDER if has_byte_ids else None)


def encode_files(
    inputs: Inputs,
    tokenizer: Tokenizer,
    workers: int | None = None,
    own_shard: Shard = WHOLE,
) -> Iterator[Encoded]:
    """Yields the documents in order, with only a few blocks of text in memory at a time."""

    def encode(batch: list[Part]) -> list[Encoded]:
        encoded = [Encoded(tokenizer.encode(text), len(text), ends) for text, ends in batch]
        for text, _ in batch:
            tokenizer.warn_of_loss(text, "the input")
        return encoded

    files, reading, continued = inputs
    workers = workers or os.cpu_count() or 1
    texts = [file for file in files if not _is_array(file)]
    with ThreadPoolExecutor(workers) as pool:
        pending: collections.deque[Future[list[Encoded]]] = collections.deque()
        for batch in _batches(_own(read_parts(texts, reading, continued), own_shard)):
            pending.append(pool.submit(encode, batch))
            if len(pending) > workers:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
    stored = (x for file in filter(_is_array, files) for x in arrays.read_array(file, tokenizer))
    yield from _own(stored, own_shard)


def _own(pieces: Iterable[Any], own_shard: Shard) -> Iterator[Any]:
    """Yields the pieces of every nth document."""
    number = 0
    for piece in pieces:
        if number % own_shard.parts == own_shard.start:
            yield piece
        number += piece.ends_document


def _is_array(file: Path) -> bool:
    return file.suffix.lower() == ".npy"


def _batches(pieces: Iterable[Part]) -> Iterator[list[Part]]:
    batch, size, done, progress = [], 0, 0, ThrottledLog()
    for part in pieces:
        batch.append(part)
        size += len(part.text)
        if size >= BLOCK_BYTES or len(batch) >= _BATCH_PARTS:
            yield batch
            batch, size, done = [], 0, done + size
            progress.tell(f"Tokenized {done / 1e6:,.0f} MB.")
    yield batch


def main(flags: Flags) -> None:
    write_documents(
        SourceTree(flags.input, flags.include) if flags.include else flags.input,
        flags.output,
        tokenizer=tokenizer_from_flags(flags),
        reading=Reading.from_flags(flags),
        workers=flags.workers,
        shard=flags.shard,
    )


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
