"""SentencePiece, set up so that any bytes round-trip."""

import io
import itertools
import re
from collections.abc import Iterable

import numpy as np
import sentencepiece

from longloom.common.base.errors import UserError, require
from longloom.tokenize.samples import sample_lines
from longloom.tokenize.tokenizer import Tokenizer

KIND = "sentencepiece"
_SPACE = "\u2581"
# SentencePiece would read its own space mark as a space, and replace bytes that are not UTF-8.
_AS_BYTES = re.compile(f"([{_SPACE}\udc80-\udcff]+)")
_PROBE = " a  b\tc\r\n\nＡ\U0001f9f5 ".encode()  # noqa: RUF001
_RESERVED = 3 + 256
_MOST_SENTENCES = 1_000_000


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, vocabulary: bytes, source: object):
        self._model = sentencepiece.SentencePieceProcessor()
        try:
            self._model.load_from_serialized_proto(vocabulary)
        except (RuntimeError, ValueError, OSError):
            raise UserError(f"{source} is not a SentencePiece model, nor a vocabulary.") from None
        require(self._model.eos_id() >= 0, f"{source} has no end-of-sentence piece.")
        ids = range(self._model.vocab_size())
        super().__init__(KIND, [self._piece(i) for i in ids], self._model.eos_id(), vocabulary)
        self._byte_ids = {self._pieces[i][0]: i for i in ids if self._model.is_byte(i)}
        self.warn_of_loss(_PROBE, source)

    def _piece(self, i: int) -> bytes:
        piece = self._model.id_to_piece(i)
        if self._model.is_byte(i):
            return bytes([int(piece[1:-1], 16)])
        if self._model.is_control(i) or self._model.is_unknown(i):
            return b""
        return piece.replace(_SPACE, " ").encode()

    def _encode(self, data: bytes) -> np.ndarray:
        if not self._byte_ids:
            return np.array(self._model.encode(data.decode(errors="replace")), np.int32)
        ids: list[int] = []
        parts = _AS_BYTES.split(data.decode(errors="surrogateescape"))
        for text, raw in itertools.zip_longest(parts[::2], parts[1::2], fillvalue=""):
            ids += self._model.encode(text)
            ids += [self._byte_ids[byte] for byte in raw.encode(errors="surrogateescape")]
        return np.array(ids, np.int32)


def learn_vocabulary(texts: Iterable[bytes], vocab_size: int) -> bytes:
    """Returns a BPE model of at most `vocab_size` pieces, as the bytes of a .model file."""
    require(
        vocab_size > _RESERVED,
        f"--vocab_size {vocab_size} must exceed {_RESERVED}: the bytes and 3 control pieces.",
    )
    sentences = sample_lines(texts, _MOST_SENTENCES)
    for coverage in (0.9995, 0.98):  # A small vocabulary leaves more characters to their bytes.
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sentences),
                model_writer=model,
                model_type="bpe",
                vocab_size=vocab_size,
                hard_vocab_limit=False,
                character_coverage=coverage,
                byte_fallback=True,
                normalization_rule_name="identity",
                add_dummy_prefix=False,
                remove_extra_whitespaces=False,
                allow_whitespace_only_pieces=True,
                pad_id=0,
                eos_id=1,
                unk_id=2,
                bos_id=-1,
                minloglevel=2,
            )
            return model.getvalue()
        except (RuntimeError, ValueError) as error:
            failure = str(error)
    needed = re.search(r"\d+ vs (\d+)", failure)
    if needed:
        raise UserError(f"--vocab_size {vocab_size} is too small: this text needs {needed[1]}.")
    raise UserError(f"SentencePiece cannot learn from this input: {failure}")
