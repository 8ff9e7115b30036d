"""Turns tables, JSON, tagged text or gpt2-japanese's pickles into a dataset of pairs.

longloom datasets pairs --input faq.csv --output data/faq --tokenizer distilbert/distilgpt2
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, find_files, new_folder
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import ThrottledLog, log
from longloom.common.base.shard import WHOLE, Shard
from longloom.common.base.sources import ENCODING_FLAG, Reading, find_sources
from longloom.common.base.tables import Table, suffix_of
from longloom.datasets.qa.fields import names_pairs
from longloom.datasets.qa.files import READING_FLAGS, SUFFIXES, Pair, PairReader, PairReading
from longloom.datasets.qa.store import FORMAT, PairStore, write_store
from longloom.datasets.store import parts, prepare
from longloom.datasets.store.parts import MANIFEST
from longloom.tokenize.load import (
    READ_TAGS_FLAG,
    TOKENIZER_FLAGS,
    load_tokenizer,
    tokenizer_from_flags,
)
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    Flag("input", str, f"A file, folder or quoted glob: {', '.join(SUFFIXES)}.", required=True),
    Flag("output", str, "The folder to write. It must be new or empty.", required=True),
    *TOKENIZER_FLAGS,
    READ_TAGS_FLAG,
    *READING_FLAGS,
    ENCODING_FLAG,
    Flag("workers", int, "Files that are read at a time. Default: one for each core."),
    parts.SHARD_FLAG,
]
_TAKEN = "taken.txt"


def write_pairs(
    source: PathLike,
    output: PathLike,
    *,
    tokenizer: Tokenizer | None = None,
    reading: PairReading | None = None,
    workers: int | None = None,
    shard: str | None = None,
) -> None:
    """Tokenizes a file, folder or glob into a new folder, which appears whole or not at all."""
    require(workers is None or workers >= 1, f"--workers {workers} must be at least 1.")
    files, tokenizer = _inputs(source, tokenizer)
    own_shard = parts.parse_shard(shard)
    with new_folder(parts.output_folder(output, own_shard)) as folder:
        reading = reading or PairReading()
        for notice in _write(source, files, folder, tokenizer, reading, workers, own_shard):
            log.info(notice)
        _report(source, PairStore([folder]))


def open_pairs(
    source: PathLike,
    tokenizer: Tokenizer | None = None,
    reading: PairReading | None = None,
    *,
    partial: bool = False,
) -> PairStore:
    """Opens a dataset of pairs. Raw files are tokenized once and cached."""
    folders, how = parts.dataset_folders(source), reading or PairReading()
    parts.check_complete(folders, source, partial)
    if not folders:
        files, chosen = _inputs(source, tokenizer)

        def write(folder: Path) -> None:
            taken = _write(source, files, folder, chosen, how)
            (folder / _TAKEN).write_bytes("\n".join(taken).encode(errors="backslashreplace"))

        folders = [prepare.cached(files, chosen, (FORMAT, how), write)]
        taken = (folders[0] / _TAKEN).read_text("utf-8")
        if taken:
            log.info(taken)
    pairs = PairStore(folders)
    prepare.check_dataset(pairs.shards, source, tokenizer)
    _report(source, pairs)
    return pairs


def holds_pairs(source: PathLike, encoding: str) -> bool:
    """Raw files count if they are pickles, or tables whose first record is no document."""
    if prepare.is_dataset(source):
        return prepare.stored_format(source) == FORMAT.name
    files = {suffix_of(file): file for file in reversed(find_files(source))}
    if ".txt" in files or ".npy" in files or files.keys().isdisjoint(SUFFIXES):
        return False
    if ".pkl" in files:
        return True
    suffix = next(suffix for suffix in (".jsonl", *SUFFIXES) if suffix in files)
    documents = Reading(encoding=encoding)

    def knows(names: Sequence[str]) -> float:
        return documents.names_text(names) or names_pairs(names, None, None)

    _, record = next(iter(Table(files[suffix], documents, knows)), ("", {}))
    if not documents.names_text(list(record)):
        return True
    return suffix != ".jsonl" and names_pairs(list(record), None, None) == 1


def _inputs(source: PathLike, tokenizer: Tokenizer | None) -> tuple[list[Path], Tokenizer]:
    files = find_sources(source, SUFFIXES)
    require(
        tokenizer or all(suffix_of(file) != ".pkl" for file in files),
        f"The pickles of {source} hold ids. Name their vocabulary with --tokenizer: ja-bpe.txt.",
    )
    return files, tokenizer or load_tokenizer()


def _write(
    source: PathLike,
    files: Sequence[Path],
    folder: Path,
    tokenizer: Tokenizer,
    reading: PairReading,
    workers: int | None = None,
    own_shard: Shard = WHOLE,
) -> list[str]:
    """Returns the notices of how the tables were read."""
    notices: dict[str, dict[str, Any]] = {}
    taken: dict[str, str] = {}
    files, own_shard = parts.split_work(files, own_shard)
    progress = ThrottledLog()

    def pairs(at_once: int) -> Iterator[Pair]:
        count = 0
        with ThreadPoolExecutor(at_once) as pool:
            for start in range(0, len(files), at_once):
                readers = [
                    PairReader(f, tokenizer, reading) for f in files[start : start + at_once]
                ]
                for reader, found in zip(readers, pool.map(PairReader.read, readers), strict=True):
                    for what, places in reader.notices.items():
                        notice = notices.setdefault(what, {"count": 0, "first": places[0]})
                        notice["count"] += len(places)
                    for how, said in reader.taken.items():
                        taken.setdefault(how, said)
                    count += len(found)
                    progress.tell(f"Read {count:,} pairs.")
                    yield from found
        require(count, " ".join([f"{source} holds no pairs.", *_worded(notices), *taken.values()]))

    manifest = write_store(
        parts.every_nth(pairs(workers or os.cpu_count() or 1), own_shard), tokenizer, folder, source
    )
    FORMAT.write(folder / MANIFEST, {**manifest, "notices": {} if own_shard.start else notices})
    return list(taken.values())


def _worded(notices: dict[str, dict[str, Any]]) -> list[str]:
    return [f"{n['count']:,} {what}, the first at {n['first']}." for what, n in notices.items()]


def _report(source: PathLike, pairs: PairStore) -> None:
    log.info(f"{source}: {len(pairs):,} pairs, {pairs.shards.counts['tokens']:,} tokens.")
    for notice in _worded(pairs.notices):
        log.warning(notice)


def main(flags: Flags) -> None:
    write_pairs(
        flags.input,
        flags.output,
        tokenizer=tokenizer_from_flags(flags),
        reading=PairReading.from_flags(flags),
        workers=flags.workers,
        shard=flags.shard,
    )


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
