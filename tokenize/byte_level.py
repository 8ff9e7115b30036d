"""Tokenizers with one id for each byte, after those of the control tokens."""

import numpy as np

from longloom.tokenize.tokenizer import Tokenizer

PLAIN = "bytes"
GPT2_ORDER = "bytes-gpt2"
T5_ORDER = "bytes-t5"
RAW = "bytes-raw"
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
UNPRINTABLE = sorted(set(range(256)) - set(PRINTABLE))

# The number of control tokens, and the order of the bytes.
ORDERS = {
    PLAIN: (2, list(range(256))),
    # The Reformer trainer's order: GPT-2's, with its first two bytes moved to the end.
    GPT2_ORDER: (2, PRINTABLE[2:] + UNPRINTABLE + PRINTABLE[:2]),
    T5_ORDER: (3, list(range(256))),
    RAW: (0, list(range(256))),  # NUL serves as padding, start and end.
}


class ByteTokenizer(Tokenizer):
    def __init__(self, kind: str = PLAIN):
        controls, order = ORDERS[kind]
        pieces = [b""] * controls + [bytes([byte]) for byte in order]
        super().__init__(kind, pieces, end_id=min(controls, 1))
        self._ids = np.argsort(order).astype(np.int32) + controls

    def _encode(self, data: bytes) -> np.ndarray:
        return self._ids[np.frombuffer(data, np.uint8)]
