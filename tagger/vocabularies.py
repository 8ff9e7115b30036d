"""What a tagger knows of its treebank. The run folder keeps counts, from which all ids follow."""

import collections
import dataclasses
from pathlib import Path
from typing import NamedTuple, Self

from longloom.common.base.errors import require
from longloom.common.base.formats import Format, Record
from longloom.common.base.logs import log
from longloom.tagger.config import TaggerConfig
from longloom.tagger.conllu import COLUMNS, NO_VALUE, TAG_COLUMNS
from longloom.tagger.lemmas.lemmatizer import Lemmatizer
from longloom.tagger.lexicon import Lexicon
from longloom.tagger.normalizer import Normalizer
from longloom.tagger.raw.examples import LabelledText
from longloom.tagger.raw.orthography import Orthography
from longloom.tagger.tag_sets import TagSets
from longloom.tagger.treebank import Treebank
from longloom.tagger.trees.relations import Relations

VOCABULARIES_FILE = "vocabularies.json"
_HUGE_TAG_SET = 2000


def _add_normalizer(record: Record) -> Record:
    """Version 1 gave typographic marks ids of their own. Those that it learned keep them."""
    return record | {"normalizer": dataclasses.asdict(Normalizer.sparing(record["forms"]))}


_FORMAT = Format("longloom.vocabularies", [_add_normalizer])


class Vocabularies(NamedTuple):
    lexicon: Lexicon
    tags: TagSets
    lemmatizer: Lemmatizer | None = None
    relations: Relations | None = None
    """They are empty if the trees have no labels."""
    orthography: Orthography | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that are predicted."""
        is_predicted = {
            "lemma": self.lemmatizer,
            "head": self.relations,
            "deprel": self.relations and self.relations.names,
            **self.tags.classes,
        }
        return tuple(column for column in COLUMNS if is_predicted.get(column))

    @classmethod
    def of(cls, treebank: Treebank, config: TaggerConfig, source: object) -> Self:
        tags, words = TagSets(treebank.analyses.counts()), sum(treebank.lengths)
        require(tags.classes, f"{source} has nothing to learn: UPOS, XPOS and FEATS are all _.")
        for column in TAG_COLUMNS:
            size = len(tags.classes.get(column, ()))
            if not size:
                log.info(f"{column.upper()} is not annotated in {source}, and is left out.")
            elif size > _HUGE_TAG_SET or size > max(100, words / 4):
                log.warning(
                    f"{column.upper()} has {size:,} different tags for {words:,} words. So "
                    "large a tag set is slow and hard to learn. Is it the right column?"
                )
        forms = treebank.forms.counts()
        lexicon = Lexicon(forms, config.data.most_forms, config.model.spelling, Normalizer())
        for column in treebank.extras:
            if not treebank.has(column):
                log.info(f"{column.upper()} is not annotated in {source}, and is left out.")
        lemmatizer = _lemmatizer(treebank, lexicon) if treebank.has("lemma") else None
        relations = None
        if treebank.has("head"):
            relations = Relations.of(treebank.extras["head"], treebank.extras["deprel"])
        elif treebank.has("deprel"):
            log.info("DEPREL cannot be learned without HEAD, and is left out.")
        orthography = _orthography(treebank, source) if treebank.writings else None
        return cls(lexicon, tags, lemmatizer, relations, orthography)

    @classmethod
    def read(cls, folder: Path, config: TaggerConfig) -> Self:
        record = _FORMAT.read(folder / VOCABULARIES_FILE)
        analyses = {tuple(tags.split("\t")): count for tags, count in record["analyses"].items()}
        normalizer = Normalizer(**record["normalizer"])
        lexicon = Lexicon(
            record["forms"], config.data.most_forms, config.model.spelling, normalizer
        )
        return cls(
            lexicon,
            TagSets(analyses),
            Lemmatizer.from_record(record["lemmas"], normalizer) if "lemmas" in record else None,
            Relations(**record["relations"]) if "relations" in record else None,
            Orthography(**record["orthography"]) if "orthography" in record else None,
        )

    def write(self, folder: Path) -> None:
        analyses = {"\t".join(tags): count for tags, count in self.tags.counts.items()}
        normalizer = dataclasses.asdict(self.lexicon.normalize)
        record = {"forms": self.lexicon.counts, "analyses": analyses, "normalizer": normalizer}
        if self.lemmatizer:
            record["lemmas"] = self.lemmatizer.record()
        if self.relations:
            record["relations"] = self.relations._asdict()
        if self.orthography:
            record["orthography"] = dataclasses.asdict(self.orthography)
        _FORMAT.write(folder / VOCABULARIES_FILE, record)


def _lemmatizer(treebank: Treebank, lexicon: Lexicon) -> Lemmatizer:
    columns = treebank.columns()
    entries = zip(treebank.forms, columns["upos"], columns["lemma"], strict=True)
    counts = collections.Counter(entry for entry in entries if entry[2] != NO_VALUE)
    return Lemmatizer.of(counts, lexicon.normalize)


def _orthography(treebank: Treebank, source: object) -> Orthography:
    text = LabelledText(treebank)
    if text.spaced_share == 1:
        log.warning(
            f"{source} has no SpaceAfter=No in MISC, so the tokenizer learns to part tokens at "
            "spaces alone, and leaves punctuation on the words."
        )
    return text.orthography()
