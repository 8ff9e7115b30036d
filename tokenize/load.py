"""Finds the tokenizer that a `--tokenizer` value names."""

from pathlib import Path

from longloom.common.base.errors import require, require_choice
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag
from longloom.tokenize import byte_level, plain_ids, sentence_piece
from longloom.tokenize.tokenizer import DESCRIPTION_FILE, FORMAT, VOCABULARY_FILE, Tokenizer

_CHOICES = f"{', '.join(byte_level.ORDERS)}, a SentencePiece model, or a run or dataset folder"
TOKENIZER_FLAG = Flag("tokenizer", str, f"The tokenizer: {_CHOICES}. Default: bytes.")


def load_tokenizer(name: PathLike | None = None) -> Tokenizer:
    """Loads a byte tokenizer by name, a SentencePiece file, or that of a run or dataset."""
    if name is None:
        return byte_level.ByteTokenizer()
    if isinstance(name, str) and name in byte_level.ORDERS:
        return byte_level.ByteTokenizer(name)
    path = Path(name).expanduser()
    if path.is_file():
        return sentence_piece.SentencePieceTokenizer(path.read_bytes(), name)
    folder = path / "tokenizer" if (path / "tokenizer").is_dir() else path
    description = folder / DESCRIPTION_FILE
    require(description.is_file(), f"There is no tokenizer at {name}. Give {_CHOICES}.")
    kind = str(FORMAT.read(description).get("kind"))
    require_choice(
        str(description), kind, [*byte_level.ORDERS, sentence_piece.KIND, plain_ids.KIND]
    )
    if kind in byte_level.ORDERS:
        return byte_level.ByteTokenizer(kind)
    vocabulary = (folder / VOCABULARY_FILE).read_bytes()
    if kind == plain_ids.KIND:
        return plain_ids.PlainIds(int(vocabulary))
    return sentence_piece.SentencePieceTokenizer(vocabulary, name)


def inherit_tokenizer(run: PathLike | None, asked: Tokenizer | None) -> Tokenizer | None:
    """Returns the tokenizer for training that starts from the weights of `run`, if it does."""
    if run is None:
        return asked
    require(Path(run).expanduser().is_dir(), f"--init_from {run} is not a run folder.")
    trained = load_tokenizer(Path(run))
    require(
        asked is None or asked.fingerprint == trained.fingerprint,
        f"--init_from {run} has the tokenizer {trained.fingerprint}. Leave --tokenizer out.",
    )
    return trained
