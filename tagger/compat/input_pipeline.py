"""The input pipeline of Flax's nlp_seq example, with its ids and batches. It needs TensorFlow."""

import collections
import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from longloom.common.base.errors import require
from longloom.common.base.extras import import_tensorflow
from longloom.common.base.files import PathLike
from longloom.tagger.conllu import FORM, read_sentences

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
    words = [fields for sentence in read_sentences(filename) for fields in sentence.words.values()]
    vocabs = {}
    for attribute, name in _VOCABS.items():
        counts = collections.Counter(_key(fields, attribute) for fields in words)
        commonest = counts.most_common(max_num_forms if name == "forms" else None)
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
        {key: _ids(list(sentence.words.values()), own, vocabs) for key, (own,) in keys.items()}
        for sentence in read_sentences(filename)
    ]
    require(rows, f"{filename} holds no sentence.")

    def padded() -> Iterator[dict[str, list[int]]]:
        for row in rows:
            yield {key: ids + [PAD_ID] * (bucket_size - len(ids)) for key, ids in row.items()}

    signature = dict.fromkeys(keys, tf.TensorSpec([None], tf.float32))
    dataset = tf.data.Dataset.from_generator(padded, output_signature=signature)
    return dataset.cache().repeat(repeat).padded_batch(batch_size).prefetch(prefetch_size)


def _key(fields: list[str], attribute: CoNLLAttributes) -> str:
    value = fields[FORM] if attribute.value == FORM else fields[attribute.value].strip()
    return f"\t{value}" if value in _RESERVED else value


def _ids(words: list[list[str]], attribute: CoNLLAttributes, vocabs: Vocabs) -> list[int]:
    keys = [_key(fields, attribute) for fields in words]
    if attribute is CoNLLAttributes.HEAD:
        require(all(map(str.isdecimal, keys)), "A HEAD is not a number.")
        return [0, *map(int, keys)]
    return [ROOT_ID, *(vocabs[_VOCABS[attribute]].get(key, UNKNOWN_ID) for key in keys)]
