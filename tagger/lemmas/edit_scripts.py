"""Edit scripts: what turns a form into its lemma, as a casing and a replacement at each end."""

import difflib
from collections.abc import Callable
from typing import NamedTuple, Self

_CASINGS: dict[str, Callable[[str], str]] = {
    "lower": str.lower,
    "keep": str,
    "title": str.capitalize,
    "upper": str.upper,
}


class EditScript(NamedTuple):
    casing: str
    old_start: str
    new_start: str
    old_end: str
    """The old start and end are in lower case, and match in any."""
    new_end: str

    @classmethod
    def between(cls, form: str, lemma: str) -> Self:
        """Keeps the longest part that the two have in common."""
        lower = form.lower()
        matcher = difflib.SequenceMatcher(None, lower, lemma.lower(), autojunk=False)
        old, new, size = matcher.find_longest_match()
        edits = lower[:old], lemma[:new], lower[old + size :], lemma[new + size :]
        for casing in _CASINGS:
            script = cls(casing, *edits)
            if script.apply(form) == lemma:
                return script
        return cls("keep", "", "", lower, lemma)

    def apply(self, form: str) -> str | None:
        """Returns None unless the form has both old ends, and something between them."""
        start, stop = len(self.old_start), len(form) - len(self.old_end)
        if start >= stop or form[:start].lower() != self.old_start:
            return None
        if form[stop:].lower() != self.old_end:
            return None
        return _CASINGS[self.casing](self.new_start + form[start:stop] + self.new_end).strip()
