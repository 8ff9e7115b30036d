"""A tagger's forms and tags. The run folder keeps their counts, from which all ids follow."""

import dataclasses
from pathlib import Path
from typing import NamedTuple, Self

from longloom.common.base.errors import require
from longloom.common.base.formats import Format, Record
from longloom.common.base.logs import log
from longloom.tagger.config import TaggerConfig
from longloom.tagger.conllu import TAG_COLUMNS
from longloom.tagger.lexicon import Lexicon
from longloom.tagger.normalizer import Normalizer
from longloom.tagger.tag_sets import TagSets
from longloom.tagger.treebank import Treebank

VOCABULARIES_FILE = "vocabularies.json"
_HUGE_TAG_SET = 2000


def _add_normalizer(record: Record) -> Record:
    """Version 1 gave typographic marks ids of their own. Those that it learned keep them."""
    return record | {"normalizer": dataclasses.asdict(Normalizer.sparing(record["forms"]))}


_FORMAT = Format("longloom.vocabularies", [_add_normalizer])


class Vocabularies(NamedTuple):
    lexicon: Lexicon
    tags: TagSets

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
        return cls(lexicon, tags)

    @classmethod
    def read(cls, folder: Path, config: TaggerConfig) -> Self:
        record = _FORMAT.read(folder / VOCABULARIES_FILE)
        analyses = {tuple(tags.split("\t")): count for tags, count in record["analyses"].items()}
        normalizer = Normalizer(**record["normalizer"])
        lexicon = Lexicon(
            record["forms"], config.data.most_forms, config.model.spelling, normalizer
        )
        return cls(lexicon, TagSets(analyses))

    def write(self, folder: Path) -> None:
        analyses = {"\t".join(tags): count for tags, count in self.tags.counts.items()}
        normalizer = dataclasses.asdict(self.lexicon.normalize)
        record = {"forms": self.lexicon.counts, "analyses": analyses, "normalizer": normalizer}
        _FORMAT.write(folder / VOCABULARIES_FILE, record)
