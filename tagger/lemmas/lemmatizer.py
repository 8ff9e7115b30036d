"""Proposes lemmas for a form, from those that training saw and from common edit scripts."""

import collections
import functools
import itertools
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from longloom.common.base.formats import Record
from longloom.tagger.lemmas.edit_scripts import EditScript
from longloom.tagger.normalizer import INVISIBLE, Normalizer

CANDIDATES, NO_CANDIDATE = 16, -1
_UNKNOWN_SCRIPT = 0
_CACHED_FORMS = 1 << 14

Entry = tuple[str, str, str]
"""A form, its UPOS and its lemma."""


class Candidates(NamedTuple):
    scripts: Int[Any, "*rest candidate"]
    known: Bool[Any, "*rest candidate"]
    """Whether another form has this lemma in training. Its own would give the answer away."""


class Lemmatizer:
    def __init__(
        self, counts: Mapping[Entry, int], scripts: Mapping[EditScript, int], normalize: Normalizer
    ):
        """`scripts` counts the forms that follow each, the commonest first."""
        self._counts, self.scripts, self._normalize = counts, scripts, normalize
        self._numbers = {script: i for i, script in enumerate(scripts, _UNKNOWN_SCRIPT + 1)}
        self._by_end: dict[str, list[tuple[int, EditScript]]] = {}
        for script, number in self._numbers.items():
            if scripts[script] > 1:
                self._by_end.setdefault(script.old_end, []).append((number, script))
        self._longest_end = max(map(len, self._by_end), default=0)
        self._lemmas: dict[str, dict[str, None]] = {}
        self._forms: dict[str, set[str]] = {}
        for form, _, lemma in counts:
            self._lemmas.setdefault(form.lower(), {})[lemma] = None
            self._forms.setdefault(lemma, set()).add(form.lower())
        ways = collections.Counter(entry[:2] for entry in counts)
        self._dictionary = {
            (form, upos): (lemma, count / (count + 1))
            for (form, upos, lemma), count in counts.items()
            if ways[form, upos] == 1
        }
        self._cached_proposal = functools.lru_cache(_CACHED_FORMS)(self._proposal)

    @classmethod
    def of(cls, typed: Mapping[Entry, int], normalize: Normalizer) -> Self:
        counts = collections.Counter[Entry]()
        for (form, upos, lemma), count in typed.items():
            counts[composed(form), upos, composed(lemma)] += count
        pairs = dict.fromkeys((form, lemma) for form, _, lemma in counts)
        uses = dict.fromkeys((EditScript.between(*pair), pair[0].lower()) for pair in pairs)
        scripts = collections.Counter(script for script, _ in uses)
        return cls(counts, dict(scripts.most_common()), normalize)

    @classmethod
    def from_record(cls, record: Record, normalize: Normalizer) -> Self:
        counts = {_entry(*key.split("\t")): count for key, count in record["entries"].items()}
        scripts = {EditScript(*key.split("\t")): n for key, n in record["scripts"].items()}
        return cls(counts, scripts, normalize)

    def record(self) -> Record:
        return {
            "entries": {"\t".join(entry): count for entry, count in self._counts.items()},
            "scripts": {"\t".join(script): count for script, count in self.scripts.items()},
        }

    def spelling(self, typed: str) -> str:
        """Visible typographic marks stay, unless training saw the form only with plain ones."""
        form = composed(typed)
        if form.isascii() or form.lower() in self._lemmas:
            return form
        plain = self._normalize(form)
        if plain.lower() in self._lemmas:
            return plain
        return "".join(letter for letter in form if letter not in INVISIBLE) or form

    def look_up(self, form: str, upos: str) -> tuple[str, float] | None:
        """Returns the lemma and a confidence, if training always gave this word the same."""
        return self._dictionary.get((form, upos))

    def propose(self, forms: Sequence[str]) -> tuple[list[list[str]], Candidates]:
        """Returns the lemmas that each form might have, and what the network knows of them."""
        scripts = np.full((len(forms), CANDIDATES), NO_CANDIDATE, np.int32)
        known, lemmas = np.zeros(scripts.shape, bool), []
        for i, form in enumerate(forms):
            found, numbers, are_known = self._cached_proposal(form)
            scripts[i, : len(found)], known[i, : len(found)] = numbers, are_known
            lemmas.append(found)
        return lemmas, Candidates(scripts, known)

    def _proposal(self, form: str) -> tuple[list[str], list[int], list[bool]]:
        found = self._candidates(form)
        return list(found), list(found.values()), [self._is_known(x, form) for x in found]

    def _candidates(self, form: str) -> dict[str, int]:
        """Of the scripts that give the same lemma, the commonest stands for it."""
        lower, found = form.lower(), dict[str, int]()
        starts = range(max(1, len(lower) - self._longest_end), len(lower) + 1)
        fitting = (self._by_end.get(lower[start:], ()) for start in starts)
        for number, script in sorted(itertools.chain.from_iterable(fitting)):
            if lower.startswith(script.old_start) and (lemma := script.apply(form)):
                found.setdefault(lemma, number)
        seen = self._lemmas.get(lower, {})
        for lemma in seen:
            if lemma not in found:
                found[lemma] = self._numbers.get(EditScript.between(form, lemma), _UNKNOWN_SCRIPT)
        found.setdefault(form or "_", _UNKNOWN_SCRIPT)
        if len(found) <= CANDIDATES:
            return found
        ranked = sorted(found, key=lambda lemma: (lemma not in seen, lemma not in self._forms))
        return {lemma: found[lemma] for lemma in ranked[:CANDIDATES]}

    def _is_known(self, lemma: str, form: str) -> bool:
        forms = self._forms.get(lemma, ())
        return len(forms) > (form.lower() in forms)


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _entry(form: str, upos: str, lemma: str) -> Entry:
    return form, upos, lemma
