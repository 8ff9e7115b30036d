"""Tags CoNLL-U, or plain text with a sentence a line, and writes CoNLL-U as it goes.

echo 'They buy books .' | longloom tagger tag --workdir runs/tagger
"""

from collections.abc import Iterator
from pathlib import Path

from longloom.common.base.errors import require_choice
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, run_tool, write_result
from longloom.common.base.sources import ENCODING_FLAG, find_sources, suffix_of
from longloom.common.base.text import Source, name_of, standard_input
from longloom.common.cli.load import load_flags, load_from_flags
from longloom.tagger import conllu, plain_text
from longloom.tagger.conllu import Sentence
from longloom.tagger.family import TAGGER
from longloom.tagger.load import TrainedTagger

FLAGS = [
    Flag("input", str, "A file, a folder of .conllu and .txt, or a glob. Default: standard input."),
    *load_flags(TAGGER),
    ENCODING_FLAG,
    Flag("format", str, "conllu or text. Default: whichever the input looks like."),
    Flag("confidence", bool, "Add each tag's probability to MISC, as UposConfidence=0.98.", False),
]


def tag(
    tagger: TrainedTagger,
    source: PathLike | None = None,
    *,
    format: str | None = None,
    confidence: bool = False,
    encoding: str = "utf-8",
) -> Iterator[str]:
    """Yields CoNLL-U in parts of whole sentences. Without `source` it reads standard input."""
    require_choice("--format", format or "text", ("conllu", "text"))
    piped = [standard_input()] if source in (None, "-") else []
    text = "\n\n"
    for file in piped or find_sources(source or "", (".conllu", ".txt")):
        # The file before may lack its last blank line, which would join two sentences.
        gap = "\n" * max(0, 2 - text[len(text.rstrip()) :].count("\n"))
        for sentences in filter(None, _read(file, format, encoding)):
            _fill_in(sentences, tagger, confidence)
            text, gap = gap + "".join(map(str, sentences)), ""
            yield text


def _read(file: Source, format: str | None, encoding: str) -> Iterator[list[Sentence]]:
    blocks = conllu.read_lines(file, encoding)
    if format or (isinstance(file, Path) and suffix_of(file) == ".conllu"):
        is_conllu = format != "text"
    else:
        is_conllu, blocks = plain_text.looks_like_conllu(blocks)
    return (conllu if is_conllu else plain_text).parse(blocks, name_of(file))


def _fill_in(sentences: list[Sentence], tagger: TrainedTagger, confidence: bool) -> None:
    tagged, start = tagger.predict([sentence.forms() for sentence in sentences]), 0
    for sentence in sentences:
        own = slice(start, start := start + len(sentence.words))
        for column, tags in tagged.tags.items():
            sentence.set_tags(column, tags[own])
            if confidence:
                values = (f"{value:.3f}" for value in tagged.confidence[column][own])
                sentence.set_misc(f"{column.title()}Confidence", values)


def main(flags: Flags) -> None:
    options = flags.pick("format", "confidence", "encoding")
    for text in tag(load_from_flags(TAGGER, flags), flags.input, **options):
        write_result(text)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
