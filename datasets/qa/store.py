"""The stored form of pairs: shards in which sources and targets take turns, and their text."""

import itertools
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.formats import Format
from longloom.datasets.qa.chats import Exchange, Turn
from longloom.datasets.qa.files import Pair
from longloom.datasets.store import shards
from longloom.tokenize.tokenizer import Tokenizer

# Since version 2, a pair's line of text also has the earlier turns of its conversation.
FORMAT = Format("longloom.pairs", [lambda manifest: manifest | {"with_history": 0}])
_TEXTS = "texts.jsonl"


def write_store(
    pairs: Iterable[Pair], tokenizer: Tokenizer, folder: Path, source: object
) -> dict[str, Any]:
    """Returns the manifest, for the caller to complete and write."""
    checksum = with_history = 0

    def sides() -> Iterator[shards.Encoded]:
        nonlocal checksum, with_history
        with (folder / _TEXTS).open("wb") as file:
            for pair in pairs:
                line = json.dumps([*pair.texts, *pair.history]).encode() + b"\n"
                with_history += bool(pair.history)
                checksum = zlib.crc32(line, checksum)
                file.write(line)
                for text, ids in zip(pair.texts, pair.ids, strict=True):
                    yield shards.Encoded(ids, len(text.encode(errors="replace")), True)

    manifest = shards.write_stream(sides(), tokenizer, folder, source, shards.SHARD_TOKENS)
    counts = {"pairs": manifest["documents"] // 2, "with_history": with_history}
    return {**counts, **manifest, "texts_crc32": checksum}


class PairStore:
    def __init__(self, folders: Sequence[Path]):
        self._folders, self.shards = folders, shards.TokenStore(folders, FORMAT)
        self.notices: dict[str, dict[str, Any]] = {}
        for what, notice in (x for own in self.shards.manifests for x in own["notices"].items()):
            self.notices.setdefault(what, notice | {"count": 0})["count"] += notice["count"]
        self._ends = self.shards.ends.reshape(-1, 2) - 1
        self.lengths = np.diff(self.shards.ends, prepend=0).reshape(-1, 2) - 1
        """The ids of each pair's source and target, without end tokens."""
        self.checksums = self.shards.checksums.reshape(-1, 2)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def conversations(self) -> str:
        """A fingerprint of the earlier turns, which is empty if no pair has any."""
        own = (x["texts_crc32"] for x in self.shards.manifests if x["with_history"])
        return "".join(f"{checksum:08x}" for checksum in own)

    @property
    def fingerprint(self) -> str:
        return self.shards.fingerprint + self.conversations

    def read(self, pair: int) -> list[np.ndarray]:
        sides = zip(self._ends[pair], self.lengths[pair], strict=True)
        return [self.shards.read(end - length, end) for end, length in sides]

    def texts(self) -> list[list[str]]:
        """Returns each source and target as it was written, which a tokenizer may not give back."""
        return [line[:2] for line in self._lines()]

    def exchanges(self) -> list[Exchange]:
        return [
            Exchange(source, target, tuple(itertools.starmap(Turn, history)))
            for source, target, *history in self._lines()
        ]

    def _lines(self) -> Iterator[list[Any]]:
        for folder, manifest in zip(self._folders, self.shards.manifests, strict=True):
            content = (folder / _TEXTS).read_bytes()
            require(
                zlib.crc32(content) == manifest["texts_crc32"],
                f"{folder / _TEXTS} is damaged: its checksum is wrong.",
            )
            yield from map(json.loads, content.splitlines())
