"""The Japanese BPE and SWE tokenizers, id for id with those of gpt2-japanese and GPTSAN."""

import numpy as np

from longloom.common.base.errors import require
from longloom.tokenize.japanese import cleaning, rewriting
from longloom.tokenize.japanese.longest_match import LONGEST, UNKNOWN, Matcher, code_points
from longloom.tokenize.japanese.rewriting import (
    BYTE_TAGS,
    END,
    MARKS,
    SEPARATOR,
    WHITESPACE,
    Emoji,
)
from longloom.tokenize.tokenizer import Ids, Tokenizer

BPE, SWE = "ja-bpe", "swe"
EMOJI_FILE = "emoji.json"
_SHOWN = {"<SP>": " ", "<BR>": "\n", "<TAB>": "\t"}
_SHOWN |= {"<BLOCK>": "\u2580", "<KIGOU>": "\u01c0", "<U2000U2BFF>": "\u2016"}
# The token of byte 0 is the pair model's separator, so a typed NUL takes its overlong UTF-8 form.
_TEXT_NUL = b"\xc0\x80"
_CLEANING_TAGS = ("<URL>", "<EMAIL>", "<TEL>", "<DATE>", "<PRICE>")


def is_vocabulary(text: str) -> bool:
    return f"\n{BYTE_TAGS[0]}\n" in text


class JapaneseTokenizer(Tokenizer):
    takes_any_bytes = False

    def __init__(self, text: str, source: object, emoji: Emoji, clean: bool, read_tags: bool):
        lines = text.rstrip("\n").split("\n")
        self.clean, self.read_tags, self._emoji = clean, read_tags, emoji
        self._tags = tags = {line: i for i, line in enumerate(lines) if line in MARKS}
        swe = "<KIGOU>" in tags
        needed = [*BYTE_TAGS, END, *WHITESPACE.values(), *emoji.tags]
        if clean:
            needed += _CLEANING_TAGS
        if swe:
            needed += ["<BLOCK>", *rewriting.SYMBOLS]
        for tag in needed:
            require(tag in tags, f"{source} lacks the tag {tag}. Is the file cut short?")
        spellings = [line.split(",") if swe and line != "," else [line] for line in lines]
        shown = _SHOWN | emoji.shown
        pieces = [shown.get(first, first).encode() for first, *_ in spellings]
        self._byte_ids = np.array([tags[tag] for tag in BYTE_TAGS], np.int32)
        for byte, i in enumerate(self._byte_ids):
            pieces[i] = bytes([byte])
        super().__init__(SWE if swe else BPE, pieces, tags[END], "\n".join(lines).encode())
        self.separator_id = tags.get(SEPARATOR, tags[BYTE_TAGS[0]])
        self.barred_ids = (self.separator_id,)
        self._more_files = {EMOJI_FILE: emoji.content} if emoji.content else {}
        self._matcher = Matcher(self._matched(spellings))

    def decode(self, ids: Ids) -> bytes:
        return super().decode(ids).replace(_TEXT_NUL, b"\0")

    def _matched(self, spellings: list[list[str]]) -> dict[str, int]:
        """Returns the spellings of which the longest match gives the published tokenizer's ids."""
        ids = {spelling: i for i, line in enumerate(spellings) for spelling in line}
        matched: dict[str, int] = {}
        if self.kind == SWE:
            for tag, codes in rewriting.SYMBOLS.items():
                matched |= dict.fromkeys(map(chr, codes), self._tags[tag])
        longest, apart = LONGEST if self.kind == SWE else 2, {"<", *WHITESPACE}
        for spelling, i in ids.items():
            if len(spelling) == 1:
                matched[spelling] = i
            elif 1 < len(spelling) <= longest and apart.isdisjoint(spelling):
                # SWE takes the smallest id, so a spelling loses to a prefix with a smaller one.
                prefix = min(ids.get(spelling[:1], i), ids.get(spelling[:2], i))
                if self.kind == BPE or i <= prefix:
                    matched[spelling] = i
        matched |= {character: self._tags[tag] for character, tag in WHITESPACE.items()}
        return matched | {MARKS[tag]: i for tag, i in self._tags.items()}

    def _encode(self, data: bytes) -> np.ndarray:
        text = rewriting.rewrite(self._as_text(data), self._emoji)
        if self.clean:
            text = cleaning.clean(text, self.kind == SWE, self.read_tags)
        if self.read_tags:
            known = self._tags
            text = rewriting.TYPED_TAG.sub(lambda t: MARKS[t[0]] if t[0] in known else t[0], text)
        codes = code_points(text)
        starts, ids = self._matcher.match(codes)
        unknown = ids == UNKNOWN
        if not unknown.any():
            return ids
        spelled = [self._bytes(code) for code in codes[starts[unknown]].tolist()]
        counts = np.ones(len(ids), np.int64)
        counts[unknown] = list(map(len, spelled))
        ids = ids.repeat(counts)
        ids[ids == UNKNOWN] = self._byte_ids[np.frombuffer(b"".join(spelled), np.uint8)]
        return ids

    def _bytes(self, code: int) -> bytes:
        return chr(code).encode() if code or self.read_tags else _TEXT_NUL
