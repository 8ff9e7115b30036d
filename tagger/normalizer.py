"""Gives a form the one spelling that all features see. The output keeps what was typed."""

import dataclasses
import functools
import unicodedata
from collections.abc import Collection, Mapping
from typing import Self

_DIRECTIONS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
INVISIBLE = "\u00ad\u200b\u2060" + _DIRECTIONS
"""Hints for where to break a line, and in which direction to write. They spell nothing."""
_PLAIN_TWINS = {
    **dict.fromkeys(INVISIBLE, ""),
    **{mark: unicodedata.normalize("NFKC", mark) for mark in "\ufb00\ufb01\ufb02\ufb03\ufb04"},
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2039\u203a\u02bc\u2032\u00b4", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u00ab\u00bb\u2033", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-"),
    **dict.fromkeys("\u00a0\u202f", " "),
    "\u2026": "...",
    "\u0149": "'n",
}
"""Typographic marks, and what a keyboard has for them."""


@dataclasses.dataclass(frozen=True)
class Normalizer:
    """A run stores its own, since its ids depend on it."""

    twins: Mapping[str, str] = dataclasses.field(default_factory=_PLAIN_TWINS.copy)
    strip: bool = True

    @classmethod
    def sparing(cls, forms: Collection[str]) -> Self:
        """Returns one that does nothing to these forms but bring them into NFC."""
        letters = set(unicodedata.normalize("NFC", " ".join(forms)))
        twins = {mark: twin for mark, twin in _PLAIN_TWINS.items() if mark not in letters}
        return cls(twins, strip=all(form == form.strip() for form in forms))

    def __call__(self, form: str) -> str:
        if self.strip:
            form = form.strip()
        if form.isascii():
            return form
        return unicodedata.normalize("NFC", form).translate(self._table)

    @functools.cached_property
    def _table(self) -> dict[int, str]:
        return {ord(mark): twin for mark, twin in self.twins.items()}
