"""Learns a SentencePiece vocabulary with which any text round-trips exactly.

longloom tokenize train --input books/ --output books.model --vocab_size 2000
"""

from pathlib import Path

from longloom.common.base.errors import require, require_choice
from longloom.common.base.files import PathLike, write_atomically
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.common.base.sources import INPUT_FLAGS, Reading, find_sources, read_parts
from longloom.tokenize import sentence_piece
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    *INPUT_FLAGS,
    Flag("output", str, "The vocabulary file to write.", required=True),
    Flag("kind", str, "The kind of tokenizer.", sentence_piece.KIND),
    Flag("vocab_size", int, "The number of ids, 259 of them bytes and control tokens.", 8000),
]


def train_tokenizer(
    source: PathLike, output: PathLike, *, vocab_size: int = 8000, reading: Reading | None = None
) -> Tokenizer:
    """Learns a vocabulary from text files and writes it to a new file."""
    path = Path(output).expanduser()
    require(not path.exists(), f"{output} already exists. Remove it, or name another file.")
    parts = read_parts(find_sources(source), reading or Reading())
    vocabulary = sentence_piece.learn_vocabulary((part.text for part in parts), vocab_size)
    tokenizer = sentence_piece.SentencePieceTokenizer(vocabulary, output)
    if tokenizer.vocab_size < vocab_size:
        log.warning(f"The text has only {tokenizer.vocab_size} pieces to give, not {vocab_size}.")
    write_atomically(path, vocabulary)
    log.info(f"Wrote {tokenizer.vocab_size} pieces to {output}.")
    return tokenizer


def main(flags: Flags) -> None:
    require_choice("--kind", flags.kind, [sentence_piece.KIND])
    reading = Reading.from_flags(flags)
    train_tokenizer(flags.input, flags.output, vocab_size=flags.vocab_size, reading=reading)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
