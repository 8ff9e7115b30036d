"""The public names of the input pipeline of Flax's nlp_seq."""

from longloom.tagger.compat.input_pipeline import (
    CoNLLAttributes,
    create_vocabs,
    sentence_dataset_dict,
)

__all__ = ["CoNLLAttributes", "create_vocabs", "sentence_dataset_dict"]
