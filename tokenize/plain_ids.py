"""The stand-in for a model whose ids mean no known text."""

import numpy as np

from longloom.common.base.errors import UserError
from longloom.tokenize.tokenizer import Tokenizer

KIND = "ids"


class PlainIds(Tokenizer):
    """Reads no text. Each id but 0 counts as one byte."""

    has_text = False

    def __init__(self, vocab_size: int):
        pieces = [b"", *[b"?"] * (vocab_size - 1)]
        super().__init__(KIND, pieces, end_id=0, vocabulary=str(vocab_size).encode())

    def _encode(self, data: bytes) -> np.ndarray:
        raise UserError(
            "This model has no tokenizer, so it reads only .npy files of ids. "
            "Convert it again with --tokenizer."
        )
