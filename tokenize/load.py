"""Finds the tokenizer that a `--tokenizer` value names."""

from pathlib import Path
from typing import NamedTuple

from longloom.common.base import hub
from longloom.common.base.buckets import locate
from longloom.common.base.errors import UserError, require, require_choice
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import log
from longloom.common.base.text import TextReader
from longloom.tokenize import byte_level, hugging_face, plain_ids, sentence_piece
from longloom.tokenize.japanese import tokenizer as japanese
from longloom.tokenize.japanese.rewriting import Emoji
from longloom.tokenize.tokenizer import DESCRIPTION_FILE, FORMAT, VOCABULARY_FILE, Tokenizer

_CHOICES = (
    f"{', '.join(byte_level.ORDERS)}, a vocabulary file (SentencePiece, Japanese BPE, SWE or "
    "tokenizer.json), a run, dataset or model folder, or a Hub name"
)
TOKENIZER_FLAG = Flag("tokenizer", str, f"The tokenizer: {_CHOICES}. Default: bytes.")
EMOJI_FLAG = Flag("emoji", str, "A Japanese vocabulary's emoji.json. Default: the one beside it.")
TOKENIZER_FLAGS = [
    TOKENIZER_FLAG,
    EMOJI_FLAG,
    Flag("clean", bool, "Japanese: turn addresses, dates and prices into tags.", False),
]
READ_TAGS_FLAG = Flag("read_tags", bool, "Take typed tags and NUL as control tokens.", False)
_SENTENCE_PIECE_FILES = ("spiece.model", "tokenizer.model")
_WITH_VOCABULARY = (sentence_piece.KIND, hugging_face.KIND, japanese.BPE, japanese.SWE)


class _Options(NamedTuple):
    emoji: PathLike | None
    clean: bool
    read_tags: bool


def load_tokenizer(
    name: PathLike | None = None,
    *,
    emoji: PathLike | None = None,
    clean: bool = False,
    read_tags: bool = False,
) -> Tokenizer:
    """Unless `read_tags` is set, control tags that are typed in a text stay text."""
    tokenizer = _load(byte_level.PLAIN if name is None else name, _Options(emoji, clean, read_tags))
    require(
        not (emoji or clean) or isinstance(tokenizer, japanese.JapaneseTokenizer),
        f"--emoji and --clean need a Japanese vocabulary as --tokenizer, not {tokenizer.kind}.",
    )
    return tokenizer


def tokenizer_from_flags(flags: Flags) -> Tokenizer | None:
    """Returns None if the flags leave the choice to the data or the model."""
    options = _Options(flags.emoji, flags.clean, getattr(flags, "read_tags", False))
    require(
        flags.tokenizer is not None or not any(options),
        "--emoji, --clean and --read_tags need --tokenizer.",
    )
    return None if flags.tokenizer is None else load_tokenizer(flags.tokenizer, **options._asdict())


def has_tokenizer(folder: Path) -> bool:
    stored = [[f"tokenizer/{DESCRIPTION_FILE}"], *hugging_face.FILE_CHOICES]
    return any(all((folder / name).is_file() for name in names) for names in stored)


def _load(name: PathLike, options: _Options) -> Tokenizer:
    if isinstance(name, str) and name in byte_level.ORDERS:
        return byte_level.ByteTokenizer(name)
    path = locate(name)
    if path.is_file():
        return _from_file(path, options)
    if hub.is_hub_name(name):
        path = hub.download(
            str(name), *hugging_face.FILE_CHOICES[:2], *([x] for x in _SENTENCE_PIECE_FILES)
        )
    for folder in (path / "tokenizer", path, *sorted(path.glob("shard-*-of-*/tokenizer"))):
        if (folder / DESCRIPTION_FILE).is_file():
            return _stored(folder, options)
    definition = hugging_face.read_definition(path)
    if definition:
        return hugging_face.LibraryTokenizer(definition, name, options.read_tags)
    for file in (path / name for name in _SENTENCE_PIECE_FILES if (path / name).is_file()):
        return _from_file(file, options)
    require(
        not any((path / file).is_file() for file in ("run.json", "manifest.json")),
        f"{path / 'tokenizer'} is missing or incomplete, and the ids of {name} mean nothing "
        "without it. Copy it back from a backup, or from a run or dataset with the same tokenizer.",
    )
    raise UserError(f"There is no tokenizer at {name}. Give {_CHOICES}.")


def _stored(folder: Path, options: _Options) -> Tokenizer:
    record = FORMAT.read(folder / DESCRIPTION_FILE)
    kind, kinds = str(record.get("kind")), [*byte_level.ORDERS, plain_ids.KIND, *_WITH_VOCABULARY]
    require_choice(str(folder / DESCRIPTION_FILE), kind, kinds)
    if kind in byte_level.ORDERS:
        return byte_level.ByteTokenizer(kind)
    if kind == plain_ids.KIND:
        return plain_ids.PlainIds(int((folder / VOCABULARY_FILE).read_bytes()))
    clean = options.clean or bool(record.get("clean"))
    return _from_file(folder / VOCABULARY_FILE, options._replace(clean=clean))


def _from_file(path: Path, options: _Options) -> Tokenizer:
    try:
        text = TextReader().text(path)
    except UserError:
        text = ""
    if not japanese.is_vocabulary(text):
        if text.startswith("{"):
            return hugging_face.LibraryTokenizer(text, path, options.read_tags)
        return sentence_piece.SentencePieceTokenizer(path.read_bytes(), path)
    table = locate(options.emoji or path.with_name(japanese.EMOJI_FILE))
    found = options.emoji or table.exists()
    if not found and path.name != VOCABULARY_FILE:
        log.info(f"{path} has no {table.name} beside it, so emoji are read like other text.")
    emoji = Emoji(TextReader().text(table) if found else None, table)
    return japanese.JapaneseTokenizer(text, path, emoji, options.clean, options.read_tags)
