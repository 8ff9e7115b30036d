"""The input pipeline of Flax's nlp_seq example, with its ids and batches. It needs TensorFlow."""

import collections
import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from longloom.common.base.errors import require
from longloom.common.base.extras import import_tensorflow
from longloom.common.base.files import PathLike
from longloom.tagger.conllu import Sentence, read_sentences

PAD, UNKNOWN, ROOT = "<p>", "<u>", "<r>"
PAD_ID, UNKNOWN_ID, ROOT_ID = 0, 1, 2

Vocabs = Mapping[str, Mapping[str, int]]
_RESERVED = {PAD: PAD_ID, UNKNOWN: UNKNOWN_ID, ROOT: ROOT_ID}


class CoNLLAttributes(enum.Enum):
    ID = 0
    FORM = 1
    LEMMA = 2
    UPOS = 3
    XPOS = 4
    FEATS = 5
    HEAD = 6
    DEPREL = 7


_VOCABS = {CoNLLAttributes.FORM: "forms", CoNLLAttributes.XPOS: "xpos"}


def create_vocabs(filename: PathLike, max_num_forms: int = 100_000) -> dict[str, dict[str, int]]:
    """Numbers `forms` and `xpos` from 3, commonest first.

    A word that is spelled like a reserved entry has a key of its own, with a tab in front.
    """
    counters = {attribute: collections.Counter[str]() for attribute in _VOCABS}
    for sentence in read_sentences(filename):
        for attribute, counts in counters.items():
            counts.update(_keys(sentence, attribute))
    vocabs = {}
    for attribute, name in _VOCABS.items():
        commonest = counters[attribute].most_common(max_num_forms if name == "forms" else None)
        vocabs[name] = _RESERVED | {key: i for i, (key, _) in enumerate(commonest, len(_RESERVED))}
    return vocabs


def sentence_dataset_dict(
    filename: PathLike,
    vocabs: Vocabs,
    attributes_input: Sequence[CoNLLAttributes],
    attributes_target: Sequence[CoNLLAttributes],
    batch_size: int,
    bucket_size: int,
    repeat: int | None = None,
    prefetch_size: int = -1,
) -> Any:
    """Returns a `tf.data.Dataset` of float32 `inputs` and `targets`, endless without `repeat`.

    A row is ROOT, then a sentence, then padding up to `bucket_size`. A sentence that does not fit
    is not cut: its batch is as wide as it needs.
    """
    tf = import_tensorflow("The tagger's input pipeline")
    wanted = {"inputs": attributes_input, "targets": attributes_target}
    keys = {key: attributes for key, attributes in wanted.items() if attributes}
    for attributes in keys.values():
        require(
            len(attributes) == 1 and attributes[0] in (*_VOCABS, CoNLLAttributes.HEAD),
            "Give one attribute for inputs, and one or none for targets: FORM, XPOS or HEAD.",
        )
    rows = [
        {key: _ids(sentence, attribute, vocabs) for key, (attribute,) in keys.items()}
        for sentence in read_sentences(filename)
    ]

    def padded() -> Iterator[dict[str, list[int]]]:
        for row in rows:
            yield {key: ids + [PAD_ID] * (bucket_size - len(ids)) for key, ids in row.items()}

    signature = dict.fromkeys(keys, tf.TensorSpec([None], tf.float32))
    dataset = tf.data.Dataset.from_generator(padded, output_signature=signature)
    return dataset.cache().repeat(repeat).padded_batch(batch_size).prefetch(prefetch_size)


def _keys(sentence: Sentence, attribute: CoNLLAttributes) -> list[str]:
    is_form = attribute is CoNLLAttributes.FORM
    values = sentence.forms() if is_form else sentence.values(attribute.name.lower())
    return [f"\t{value}" if value in _RESERVED else value for value in values]


def _ids(sentence: Sentence, attribute: CoNLLAttributes, vocabs: Vocabs) -> list[int]:
    keys = _keys(sentence, attribute)
    if attribute is CoNLLAttributes.HEAD:
        require(all(map(str.isdecimal, keys)), "A HEAD is not a number.")
        return [0, *map(int, keys)]
    return [ROOT_ID, *(vocabs[_VOCABS[attribute]].get(key, UNKNOWN_ID) for key in keys)]
