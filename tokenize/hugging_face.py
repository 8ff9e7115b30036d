"""GPT-2's byte-level BPE and any other tokenizer.json, through the tokenizers library."""

import copy
import functools
import json
import re
from pathlib import Path
from typing import Self

import numpy as np
import tokenizers

from longloom.common.base.errors import UserError
from longloom.common.base.files import read_json
from longloom.common.base.text import TextReader
from longloom.tokenize.byte_level import PRINTABLE, UNPRINTABLE
from longloom.tokenize.tokenizer import Ids, Tokenizer

KIND = "tokenizers"
FILE = "tokenizer.json"
FILE_CHOICES = ([FILE], ["vocab.json", "merges.txt"], ["encoder.json", "vocab.bpe"])
_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")
_BYTES = {chr(byte): byte for byte in PRINTABLE}
_BYTES |= {chr(256 + i): byte for i, byte in enumerate(UNPRINTABLE)}


def read_definition(folder: Path) -> str | None:
    """Returns a folder's tokenizer.json, or makes one of GPT-2's vocabulary and merges."""
    for names in FILE_CHOICES:
        first, *others = paths = [folder / name for name in names]
        if all(path.is_file() for path in paths):
            return _byte_level(first, *others) if others else TextReader().text(first)
    return None


def library_tokenizer(definition: str, source: object, read_tags: bool) -> tokenizers.Tokenizer:
    """It neither pads nor cuts. Without `read_tags`, special tokens that are typed stay text."""
    try:
        library = tokenizers.Tokenizer.from_str(definition)
    except Exception as error:  # The library raises no narrower kind.
        raise UserError(f"{source} is not a valid {FILE}: {error}.") from None
    library.no_padding()
    library.no_truncation()
    library.encode_special_tokens = not read_tags
    return library


def _byte_level(vocabulary: Path, merges: Path) -> str:
    ids, lines = read_json(vocabulary), TextReader().text(merges).split("\n")
    pairs = [line for line in lines if line and not line.startswith("#version")]
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    ends = [{"id": ids[t], "content": t, "special": True, **plain} for t in _END_TOKENS if t in ids]
    model = {"type": "BPE", "vocab": ids, "merges": pairs}
    parts = {"added_tokens": ends, "pre_tokenizer": step, "decoder": step, "model": model}
    return json.dumps({"version": "1.0", **parts})


class LibraryTokenizer(Tokenizer):
    """If the definition has no end token of a known name, one more id serves as that."""

    takes_any_bytes = False

    def __init__(self, definition: str, source: object, read_tags: bool):
        self._library = library_tokenizer(definition, source, read_tags)
        self.definition, self.read_tags = definition, read_tags
        ids, record = self._library.get_vocab(), json.loads(definition)
        self._byte_level = (record.get("decoder") or {}).get("type") == "ByteLevel"
        added = {token["id"]: token for token in record.get("added_tokens") or []}
        pieces = [b""] * (max(ids.values(), default=0) + 1)
        anchor = next((i for token, i in sorted(ids.items()) if token.isalpha()), 0)
        for token, i in ids.items():
            pieces[i] = token.encode() if i in added else self._piece(token, i, anchor)
        self.end_token = next((token for token in _END_TOKENS if token in ids), None)
        end_id = ids[self.end_token] if self.end_token else len(pieces)
        if not self.end_token:
            pieces.append(b"")
        super().__init__(KIND, pieces, end_id, definition.encode())
        self.special_tokens = {x["content"]: i for i, x in added.items() if x["special"]}
        self.barred_ids = tuple(i for i in self.special_tokens.values() if i != end_id)

    def ending_with(self, token: str) -> Self:
        """Returns the same tokenizer, with another of its special tokens as the end token."""
        other = copy.copy(self)
        other.end_token = token
        other.end_id = other.separator_id = self.special_tokens[token]
        other.barred_ids = tuple(i for i in self.special_tokens.values() if i != other.end_id)
        return other

    def encode_with_tags(self, text: str) -> np.ndarray:
        """Reads special tokens as such, as a chat template's text needs."""
        return np.array(self._with_tags.encode(text, add_special_tokens=False).ids, np.int32)

    def opening(self) -> tuple[int, ...]:
        """Returns the ids that the definition puts before every text, such as a start token."""
        marks = self._library.encode("a")
        return tuple(marks.ids[: marks.special_tokens_mask.index(0)]) if marks.ids else ()

    @functools.cached_property
    def _with_tags(self) -> tokenizers.Tokenizer:
        return library_tokenizer(self.definition, FILE, read_tags=True)

    def to_text(self, ids: Ids) -> str:
        if self._byte_level:
            return super().to_text(ids)
        self.check(ids, "decode")
        known = [i for i in np.asarray(ids).tolist() if self.end_token or i != self.end_id]
        return self._library.decode(known, skip_special_tokens=False)

    def _piece(self, token: str, i: int, anchor: int) -> bytes:
        if self._byte_level and _BYTES.keys() >= set(token):
            return bytes(map(_BYTES.__getitem__, token))
        if re.fullmatch("<0x[0-9A-F]{2}>", token):
            return bytes.fromhex(token[3:5])
        # Whether a token brings a space shows only after another one.
        before, both = self._library.decode([anchor]), self._library.decode([anchor, i])
        return both.removeprefix(before).encode()

    def _encode(self, data: bytes) -> np.ndarray:
        text = self._as_text(data)
        ids = self._ids(text)
        if self.end_token and not self.read_tags and self.end_id in ids:
            # Some models list the end token among their ordinary pieces too. A cut hides it.
            parts = re.split(f"(?<=.)(?={re.escape(self.end_token[1:])})", text)
            ids = [i for part in parts for i in self._ids(part)]
        return np.array(ids, np.int32)

    def _ids(self, text: str) -> list[int]:
        return self._library.encode(text, add_special_tokens=False).ids
