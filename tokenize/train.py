"""Learns a vocabulary: SentencePiece, with which any text round-trips exactly, or SWE.

longloom tokenize train --input books/ --output books.model --vocab_size 2000
"""

from pathlib import Path

from longloom.common.base.buckets import locate
from longloom.common.base.errors import require, require_choice
from longloom.common.base.files import PathLike, write_atomically
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.common.base.sources import INPUT_FLAGS, Reading, find_sources, read_parts
from longloom.common.base.text import TextReader
from longloom.tokenize import sentence_piece
from longloom.tokenize.japanese import swe_learning
from longloom.tokenize.japanese import tokenizer as japanese
from longloom.tokenize.japanese.rewriting import Emoji
from longloom.tokenize.load import EMOJI_FLAG, load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    *INPUT_FLAGS,
    Flag("output", str, "The vocabulary file to write.", required=True),
    Flag("kind", str, "sentencepiece or swe.", sentence_piece.KIND),
    Flag("vocab_size", int, "The number of ids, bytes and control tokens included.", 8000),
    EMOJI_FLAG,
]


def train_tokenizer(
    source: PathLike,
    output: PathLike,
    *,
    vocab_size: int = 8000,
    reading: Reading | None = None,
    kind: str = sentence_piece.KIND,
    emoji: PathLike | None = None,
) -> Tokenizer:
    """Learns a vocabulary from text files and writes it to a new file."""
    require_choice("--kind", kind, [sentence_piece.KIND, japanese.SWE])
    require(not emoji or kind == japanese.SWE, "--emoji needs --kind swe.")
    path = locate(output)
    require(not path.exists(), f"{output} already exists. Remove it, or name another file.")
    texts = (part.text for part in read_parts(find_sources(source), reading or Reading()))
    if kind == japanese.SWE:
        table, beside = _emoji(emoji, path), path.with_name(japanese.EMOJI_FILE)
        vocabulary = swe_learning.learn_vocabulary(texts, vocab_size, table).encode()
        if table.content and not beside.exists():
            write_atomically(beside, table.content)
    else:
        vocabulary = sentence_piece.learn_vocabulary(texts, vocab_size)
    write_atomically(path, vocabulary)
    tokenizer = load_tokenizer(path)
    if tokenizer.vocab_size < vocab_size:
        log.warning(f"The text has only {tokenizer.vocab_size} pieces to give, not {vocab_size}.")
    log.info(f"Wrote {tokenizer.vocab_size} pieces to {output}.")
    return tokenizer


def _emoji(asked: PathLike | None, output: Path) -> Emoji:
    """The vocabulary will be read with the table beside it, so that one must not differ."""
    paths = [locate(asked)] if asked else []
    beside = output.with_name(japanese.EMOJI_FILE)
    paths += [beside] if beside.exists() else []
    tables = [Emoji(TextReader().text(path), path) for path in paths] or [Emoji(None, None)]
    require(
        tables[0].content == tables[-1].content,
        f"The folder of {output} has another {japanese.EMOJI_FILE} than --emoji. Choose another.",
    )
    return tables[0]


def main(flags: Flags) -> None:
    train_tokenizer(
        flags.input,
        flags.output,
        vocab_size=flags.vocab_size,
        reading=Reading.from_flags(flags),
        kind=flags.kind,
        emoji=flags.emoji,
    )


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
