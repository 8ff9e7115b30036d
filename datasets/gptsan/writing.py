"""Writes text files as TFRecord files. Each worker writes one, from its share of the files."""

import collections
import contextlib
import dataclasses
import multiprocessing
import os
import sys
import types
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.formats import Format
from longloom.common.base.logs import ThrottledLog, log, show_logs
from longloom.common.base.shard import WHOLE, Shard
from longloom.common.base.sources import Reading
from longloom.datasets.gptsan import tfrecord
from longloom.datasets.gptsan.layout import NO_LABEL, Cutter, Layout, OtherLines, Record
from longloom.datasets.gptsan.sources import Source, class_numbers, documents, first_lines
from longloom.datasets.store.parts import MANIFEST
from longloom.tokenize.controls import ControlTokenizer
from longloom.tokenize.load import load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

FORMAT = Format("longloom.records")
WORKERS = 8
_OPEN_FILES = 64
_PARALLEL_BYTES = 1 << 23  # Less is done before more processes have started.


class _Job(NamedTuple):
    folder: Path
    sources: Sequence[Source]
    classes: dict[str, int]
    layout: Layout
    reading: Reading
    read_tags: bool
    seed: int
    workers: int
    shard: Shard


def write_folder(
    folder: Path,
    sources: Sequence[Source],
    tokenizer: Tokenizer,
    layout: Layout,
    reading: Reading,
    seed: int = 0,
    workers: int = WORKERS,
    shard: Shard = WHOLE,
) -> None:
    """The records depend on the seed and the number of workers, and not on the machine."""
    require(1 <= workers <= 10_000, f"--workers {workers} must be from 1 to 10,000.")
    require(seed >= 0, f"--seed {seed} must be 0 or more.")
    require(
        tokenizer.takes_any_bytes or reading.encoding != "bytes",
        f"The {tokenizer.kind} tokenizer needs text, not --encoding bytes.",
    )
    tokenizer.save(folder / "tokenizer")
    names = sorted({source.name for source in sources if source.name})
    require(
        len(sources) >= shard.parts,
        f"--shard gives each job whole files, and {len(sources)} are too few for {shard.parts}.",
    )
    sources = sources[shard.start :: shard.parts]
    shuffled = [sources[i] for i in np.random.default_rng(seed).permutation(len(sources))]
    job = _Job(
        folder,
        shuffled,
        class_numbers(names),
        layout,
        reading,
        tokenizer.read_tags,
        seed,
        workers,
        shard,
    )
    if sources[0].path.is_file():  # A pipe can be read only once.
        for line in first_lines(sources[0].path, reading, 1000):
            tokenizer.warn_of_loss(line, sources[0].path)
    busy = min(workers, len(sources))
    processes = min(busy, os.cpu_count() or 1)
    if processes > 1 and sum(source.path.stat().st_size for source in sources) > _PARALLEL_BYTES:
        with ProcessPoolExecutor(
            processes, multiprocessing.get_context("spawn"), show_logs
        ) as pool:
            with _main_module_hidden():
                results = pool.map(_write_file, [job] * busy, range(busy), [None] * busy)
            written = list(results)
    else:
        ids = ControlTokenizer(tokenizer, layout.verbatim)
        written = [_write_file(job, worker, ids) for worker in range(busy)]
    counts = [count for count, _ in written]
    for notice in collections.ChainMap(*(notices for _, notices in written)).values():
        log.info(notice)
    total = sum(counts, collections.Counter[str]())
    require(total["records"], f"{sources[0].path} is empty, as is every other input file.")
    if total["empty"]:
        log.info(f"Left out {total['empty']:,} empty document(s).")
    if total["shortened"]:
        log.info(
            f"Runs of one id count as three, which drops {total['shortened']:,} ids. "
            "--verbatim keeps them."
        )
    files = {_path(job, w).name: count["records"] for w, count in enumerate(counts)}
    manifest = {
        **{name: total[name] for name in ("records", "labels", "shortened")},
        "classes": names,
        "layout": dataclasses.asdict(layout),
        "files": {name: records for name, records in files.items() if records},
    }
    FORMAT.write(folder / MANIFEST, manifest)


def _path(job: _Job, worker: int) -> Path:
    return job.folder / f"{job.layout.mode}_{worker:04}.tfrecord"


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    """A process that is spawned meanwhile does not run the caller's script a second time."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _write_file(
    job: _Job, worker: int, ids: ControlTokenizer | None
) -> tuple[collections.Counter[str], dict[str, str]]:
    """Returns its counts, and the notices of how tables were read."""
    ids = ids or ControlTokenizer(
        load_tokenizer(job.folder, read_tags=job.read_tags), job.layout.verbatim
    )
    draws, counts = np.random.default_rng([job.seed, worker]), collections.Counter[str]()
    others, notices = None, dict[str, str]()
    if job.layout.next_sentence:
        sampled = (job.sources[i].path for i in draws.permutation(len(job.sources))[:_OPEN_FILES])
        others = OtherLines(
            [b"", *(x for p in sampled for x in first_lines(p, job.reading, 32))], draws
        )

    def records(source: Source) -> Iterator[Record]:
        for lines in documents(source.path, job.reading, notices):
            cutter = Cutter(lines, job.layout, ids, draws, others)
            counts["empty"] += cutter.finished
            while not cutter.finished:
                number = (
                    counts["records"] * job.workers + worker
                ) * job.shard.parts + job.shard.start
                yield cutter.cut(job.classes[source.name] if source.name else number)
            counts["shortened"] += cutter.shortened

    unread = list(map(records, job.sources[worker :: job.workers]))
    progress = ThrottledLog()
    with _path(job, worker).open("wb") as file:
        while unread:
            chosen = -1 - int(draws.integers(min(len(unread), _OPEN_FILES)))
            record = next(unread[chosen], None)
            if record is None:
                del unread[chosen]
                continue
            file.write(tfrecord.encode(record._asdict()))
            counts.update(records=1, labels=int((record.y != NO_LABEL).sum()))
            progress.tell(f"{_path(job, worker).name}: {counts['records']:,} records.")
    if not counts["records"]:
        _path(job, worker).unlink()
    return counts, notices
