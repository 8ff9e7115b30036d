"""Tokenizers with one id for each byte, after padding (0) and the end token (1)."""

import numpy as np

from longloom.tokenize.tokenizer import Tokenizer

PLAIN = "bytes"
GPT2_ORDER = "bytes-gpt2"


def _gpt2_order() -> list[int]:
    """The original trainer's order: GPT-2's, with its first two bytes moved to the end."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    order = printable + sorted(set(range(256)) - set(printable))
    return order[2:] + order[:2]


ORDERS = {PLAIN: list(range(256)), GPT2_ORDER: _gpt2_order()}


class ByteTokenizer(Tokenizer):
    def __init__(self, kind: str = PLAIN):
        super().__init__(kind, [b"", b"", *(bytes([byte]) for byte in ORDERS[kind])], end_id=1)
        self._ids = np.argsort(ORDERS[kind]).astype(np.int32) + 2

    def _encode(self, data: bytes) -> np.ndarray:
        return self._ids[np.frombuffer(data, np.uint8)]
