"""A tagger's forms and tags. The run folder keeps their counts, from which all ids follow."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from longloom.common.base.errors import require
from longloom.common.base.formats import Format
from longloom.common.base.logs import log
from longloom.tagger.config import TaggerConfig
from longloom.tagger.conllu import COLUMNS, Sentence
from longloom.tagger.lexicon import Lexicon
from longloom.tagger.tag_sets import TagSets, analyses_of

_FORMAT, _FILE = Format("longloom.vocabularies"), "vocabularies.json"
_HUGE_TAG_SET = 2000


class Vocabularies(NamedTuple):
    lexicon: Lexicon
    tags: TagSets

    @classmethod
    def of(cls, sentences: Sequence[Sentence], config: TaggerConfig, source: object) -> Self:
        forms = collections.Counter(form for sentence in sentences for form in sentence.forms())
        tags = TagSets(collections.Counter(analyses_of(sentences)))
        require(tags.classes, f"{source} has nothing to learn: UPOS, XPOS and FEATS are all _.")
        for column in COLUMNS:
            size = len(tags.classes.get(column, ()))
            if not size:
                log.info(f"{column.upper()} is not annotated in {source}, and is left out.")
            elif size > _HUGE_TAG_SET or size > max(100, forms.total() / 4):
                log.warning(
                    f"{column.upper()} has {size:,} different tags for {forms.total():,} words. So "
                    "large a tag set is slow and hard to learn. Is it the right column?"
                )
        return cls(Lexicon(forms, config.data.most_forms, config.model.spelling), tags)

    @classmethod
    def read(cls, folder: Path, config: TaggerConfig) -> Self:
        record = _FORMAT.read(folder / _FILE)
        analyses = {tuple(tags.split("\t")): count for tags, count in record["analyses"].items()}
        lexicon = Lexicon(record["forms"], config.data.most_forms, config.model.spelling)
        return cls(lexicon, TagSets(analyses))

    def write(self, folder: Path) -> None:
        analyses = {"\t".join(tags): count for tags, count in self.tags.counts.items()}
        _FORMAT.write(folder / _FILE, {"forms": self.lexicon.counts, "analyses": analyses})
