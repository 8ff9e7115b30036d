"""Meliad's datasets by name, made from files on this machine. Nothing is downloaded."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from longloom.common.base.cache import cache_folder
from longloom.common.base.errors import require, require_choice
from longloom.common.base.files import PathLike, write_atomically
from longloom.common.base.text import open_decompressed
from longloom.htrans.config import HtransConfig
from longloom.tokenize.byte_level import RAW, T5_ORDER

_TOKENIZERS = {
    "synthetic": RAW,
    "synthetic_short": RAW,
    "enwik8": RAW,
    "pg19_bytes": T5_ORDER,
    "pg19_tokens": None,
}
_SHORT = (
    "The warp runs the whole length of the cloth.",
    "A shuttle carries the weft from one side to the other.",
    "Each pass is pressed against the last.",
    "Row by row, a pattern comes to be seen.",
)


def tokenizer_name(config: HtransConfig) -> str:
    """Returns the tokenizer that Meliad would use."""
    require_choice("data.dataset", config.data.dataset, _TOKENIZERS)
    name = _TOKENIZERS[config.data.dataset]
    require(name, "pg19_tokens needs --tokenizer, with T5's SentencePiece model or one of yours.")
    return str(name)


def sources(config: HtransConfig, directory: PathLike | None) -> tuple[Path | None, Path | None]:
    """Returns `--train` and `--dev`. None is Python's own source, and a part held out of it."""
    data = config.data
    require_choice("data.dataset", data.dataset, _TOKENIZERS)
    if data.dataset == "synthetic":
        return None, None
    if data.dataset == "synthetic_short":
        short = _as_jsonl(text.encode() for text in _SHORT)
        return short, short
    require(directory, f"The dataset {data.dataset} needs --default_data_dir, or give --train.")
    root, splits = Path(str(directory)).expanduser(), (data.train_split, data.test_split)
    if data.dataset == "enwik8":
        files = [root / "enwik8" / f"enwik8_{split}" for split in splits]
        train, dev = (_as_jsonl(_pages(file, config.model.segment)) for file in files)
        return train, dev
    root = root / "pg19" if (root / "pg19").is_dir() else root
    return root / splits[0], root / splits[1]


def _pages(path: Path, segment: int) -> Iterator[bytes]:
    """Cuts at each <page>, and merges neighbours while they fit in a segment."""
    with open_decompressed(path) as file:
        held, *pages = re.split(b"(?=<page>)", file.read())
    for page in pages:
        if held and len(held) + len(page) > segment:
            yield held
            held = b""
        held += page
    yield held


def _as_jsonl(documents: Iterable[bytes]) -> Path:
    records = ({"text": text.decode(errors="surrogateescape")} for text in documents)
    data = "\n".join(map(json.dumps, records)).encode()
    path = cache_folder("datasets") / f"{hashlib.sha256(data).hexdigest()[:20]}.jsonl"
    if not path.exists():
        write_atomically(path, data)
    return path
