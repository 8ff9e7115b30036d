"""Turns text files into TFRecord files for spout_lm, with a class for each sub-folder.

longloom datasets records --input authors/ --output data/authors --tokenizer ja-swe36k.txt
"""

import dataclasses
import re
from pathlib import Path

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, find_files, new_folder
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.common.base.sources import INPUT_FLAGS, Reading
from longloom.datasets.gptsan.layout import Layout
from longloom.datasets.gptsan.sources import find_classified
from longloom.datasets.gptsan.store import Records, index_files
from longloom.datasets.gptsan.writing import FORMAT, WORKERS, write_folder
from longloom.datasets.store import parts, prepare
from longloom.datasets.store.parts import MANIFEST
from longloom.datasets.store.shards import shared_tokenizer
from longloom.tokenize.controls import ControlTokenizer
from longloom.tokenize.load import (
    READ_TAGS_FLAG,
    TOKENIZER_FLAGS,
    load_tokenizer,
    tokenizer_from_flags,
)
from longloom.tokenize.plain_ids import PlainIds
from longloom.tokenize.tokenizer import Tokenizer

SKIP_FLAG = Flag("skip_damaged", bool, "Count and pass over damaged records.", False)
VOCABULARY_FLAG = Flag("vocabulary", str, "GPTSAN's name for --tokenizer.")
FLAGS = [
    Flag("input", str, "A file, a folder, a quoted glob, or a table of `filename,fileid`."),
    Flag("output", str, "The folder to write. It must be new or empty.", required=True),
    *INPUT_FLAGS[1:],
    *TOKENIZER_FLAGS,
    READ_TAGS_FLAG,
    Flag("mode", str, "lm has no prefix, mlm is all prefix, and hybrid has both.", Layout.mode),
    Flag("num_context", int, "Ids in a record.", Layout.length),
    Flag("num_mask", float, "The share of a prefix that is masked.", Layout.mask_share),
    Flag("max_mask", int, "The most masks in a record.", Layout.most_masks),
    Flag("hybrid_rate", float, "The share of hybrid records with a prefix.", Layout.hybrid_rate),
    Flag("no_offset_mlm", bool, "Put each label on its mask, not just before it.", False),
    Flag("use_nextsent", bool, "Start a prefix with a line that may be from elsewhere.", False),
    Flag("verbatim", bool, "With SWE: do not strip, clean or shorten the lines.", False),
    Flag("seed", int, "Decides the order, the prefixes and the masks.", 0),
    Flag("workers", int, f"Files to write, in parallel. Default: {WORKERS}."),
    parts.SHARD_FLAG,
    Flag("input_files", str, "GPTSAN's name for --input."),
    VOCABULARY_FLAG,
    Flag("num_process", int, "GPTSAN's name for --workers."),
]
_RECORD_FILE = re.compile(r".*\.tfrecords?([.-].*)?", re.IGNORECASE)
_GPTSAN_VOCAB_SIZE = 36_000


def write_records(
    source: PathLike,
    output: PathLike,
    *,
    tokenizer: Tokenizer | None = None,
    layout: Layout | None = None,
    reading: Reading | None = None,
    seed: int = 0,
    workers: int = WORKERS,
    shard: str | None = None,
) -> None:
    """Writes a new folder, which appears whole or not at all."""
    tokenizer, layout = tokenizer or load_tokenizer(), layout or Layout()
    reading, own_shard = reading or Reading(), parts.parse_shard(shard)
    sources = find_classified(source, reading)
    with new_folder(parts.output_folder(output, own_shard)) as folder:
        write_folder(folder, sources, tokenizer, layout, reading, seed, workers, own_shard)
        found = FORMAT.read(folder / MANIFEST)
    log.info(f"Wrote {found['records']:,} records of {len(found['classes'])} class(es).")


def holds_records(source: PathLike) -> bool:
    if prepare.is_dataset(source):
        return prepare.stored_format(source) == FORMAT.name
    return any(_RECORD_FILE.fullmatch(file.name) for file in find_files(source))


def open_records(
    source: PathLike,
    tokenizer: Tokenizer | None,
    layout: Layout,
    *,
    any_length: bool = False,
    skip_damaged: bool = False,
    encoding: str = "utf-8",
    partial: bool = False,
) -> Records:
    """Opens a dataset of ours, GPTSAN's files, or raw text, which is cut by `layout`."""
    if not (prepare.is_dataset(source) or holds_records(source)):
        source = _prepared(
            source, tokenizer or load_tokenizer(), layout, Reading(encoding=encoding)
        )
    length, classes = None if any_length else layout.length, []
    files, folders = _record_files(source)
    parts.check_complete(parts.dataset_folders(source), source, partial)
    manifests = dict(
        zip(folders, parts.read_manifests(folders, FORMAT, "layout", "classes"), strict=True)
    )
    if folders:
        manifest, own = manifests[folders[0]], shared_tokenizer(folders)
        tokenizer = tokenizer if tokenizer and tokenizer.has_text else None
        require(
            tokenizer is None or tokenizer.fingerprint == own.fingerprint,
            f"{source} was written with the tokenizer {own.fingerprint}, not "
            f"{tokenizer and tokenizer.fingerprint}. Give the raw text, or write it again.",
        )
        layout = settings.override(Layout(), manifest["layout"])
        tokenizer, classes = own, manifest["classes"]
    elif tokenizer is None:
        log.warning(f"{source} names no tokenizer. Without --tokenizer, its ids mean no text.")
    ids = ControlTokenizer(tokenizer or PlainIds(_GPTSAN_VOCAB_SIZE), layout.verbatim)
    readable, entries, length, skipped = index_files(files, ids, length, skip_damaged)
    for number, file in enumerate(files if folders else []):
        found = (entries["file"] == number).sum()
        written = manifests[file.parent]["files"].get(file.name, 0)
        if found < written and not skipped:
            fault = f"{file}, offset {file.stat().st_size}: cut off at {found} of {written} records"
            require(skip_damaged, f"{fault}. --skip_damaged goes on without the rest.")
            log.warning(f"{fault}.")
    layout = dataclasses.replace(layout, length=length)
    return Records(readable, entries, ids, layout, classes, skipped, ours=bool(folders))


def _record_files(source: PathLike) -> tuple[list[Path], list[Path]]:
    """Also returns the datasets of ours that the files belong to, if they do."""
    ours = parts.dataset_folders(source)
    if ours:
        return [x / name for x in ours for name in FORMAT.read(x / MANIFEST)["files"]], ours
    found = find_files(source)
    files = [file for file in found if _RECORD_FILE.fullmatch(file.name)]
    folders = {file.parent for file in files}
    if len(folders) == 1 and prepare.is_dataset(files[0].parent):
        return files, [files[0].parent]
    if len(files) < len(found):
        log.info(f"Left out {len(found) - len(files)} file(s) of {source} that are no .tfrecord.")
    return files, []


def _prepared(source: PathLike, tokenizer: Tokenizer, layout: Layout, reading: Reading) -> Path:
    sources = find_classified(source, reading)
    return prepare.cached(
        [path for path, _ in sources],
        tokenizer,
        (FORMAT, layout, reading, [name for _, name in sources]),
        lambda folder: write_folder(folder, sources, tokenizer, layout, reading),
    )


def main(flags: Flags) -> None:
    flags = flags.with_aliases(input="input_files", tokenizer="vocabulary", workers="num_process")
    require(flags.input is not None, "--input is required: the text files.")
    layout = Layout(
        mode=flags.mode,
        length=flags.num_context,
        mask_share=flags.num_mask,
        most_masks=flags.max_mask,
        hybrid_rate=flags.hybrid_rate,
        offset_masks=not flags.no_offset_mlm,
        next_sentence=flags.use_nextsent,
        verbatim=flags.verbatim,
    )
    write_records(
        flags.input,
        flags.output,
        tokenizer=tokenizer_from_flags(flags),
        layout=layout,
        reading=Reading.from_flags(flags),
        seed=flags.seed,
        workers=WORKERS if flags.workers is None else flags.workers,
        shard=flags.shard,
    )


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
