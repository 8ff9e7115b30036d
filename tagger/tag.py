"""Tags CoNLL-U, or plain text with a sentence a line, and writes CoNLL-U as it goes.

echo 'They buy books .' | longloom tagger tag --workdir runs/tagger
"""

from collections.abc import Iterator

from longloom.common.base.errors import require, require_choice
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, run_tool, write_result
from longloom.common.base.logs import log
from longloom.common.base.sources import ENCODING_FLAG, find_sources
from longloom.common.base.text import Source, name_of, standard_input
from longloom.common.cli.load import load_flags, load_from_flags
from longloom.tagger import conllu, formats
from longloom.tagger.conllu import Sentence
from longloom.tagger.family import TAGGER
from longloom.tagger.load import TrainedTagger

FLAGS = [
    Flag(
        "input", str, "A file, a folder of .conllu(p) and .txt, or a glob. Default: standard input."
    ),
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
    require_choice("--format", format or "text", formats.PARSERS)
    files = [standard_input()]
    if source not in (None, "-"):
        files = find_sources(source or "", (*conllu.SUFFIXES, ".txt"))
    last = None
    for file in files:
        for number, sentences in enumerate(_tag_file(tagger, file, format, confidence, encoding)):
            gap = _gap(last, sentences[0]) if last and number == 0 else ""
            yield gap + "".join(map(str, sentences))
            last = sentences[-1]


def _gap(last: Sentence, first: Sentence) -> str:
    """Returns what keeps one file's last sentence, and its columns, apart from the next file."""
    text = str(last)
    line_ends = text.removeprefix(text.rstrip()).count("\n")
    gap = "\n" * max(0, 2 - line_ends)
    if last.is_plus and not first.is_plus:
        gap += f"# global.columns = {' '.join(first.columns).upper()}\n"
    return gap


def _tag_file(
    tagger: TrainedTagger, file: Source, format: str | None, confidence: bool, encoding: str
) -> Iterator[list[Sentence]]:
    name, checked = name_of(file), set()
    for sentences in filter(None, formats.read(file, format, encoding)):
        for sentence in sentences:
            if sentence.words and sentence.columns not in checked:
                _check_columns(sentence, tagger, confidence, name)
                checked.add(sentence.columns)
        _fill_in(sentences, tagger, confidence)
        yield sentences
    if not checked:
        log.warning(
            f"{name} holds no word. If its lines that start with # are text: --format text."
        )


def _check_columns(sentence: Sentence, tagger: TrainedTagger, confidence: bool, name: str) -> None:
    """CoNLL-U Plus may have no place for what is predicted."""
    missing = [column.upper() for column in tagger.columns if column not in sentence.columns]
    fault = f"{name}: global.columns has no {' or '.join(missing)}"
    require(
        len(missing) < len(tagger.columns),
        f"{fault}, so no tag can be written. Add such a column, filled with _.",
    )
    require(
        "misc" in sentence.columns or not (confidence and sentence.is_plus),
        f"{name}: global.columns has no MISC. Add that column, or leave out --confidence.",
    )
    if missing:
        log.warning(f"{fault}, so those tags are not written.")


def _fill_in(sentences: list[Sentence], tagger: TrainedTagger, confidence: bool) -> None:
    tagged = tagger.predict([sentence.forms() for sentence in sentences])
    end = 0
    for sentence in sentences:
        start, end = end, end + len(sentence.words)
        for column, tags in tagged.tags.items():
            if column not in sentence.columns or not sentence.words:
                continue
            sentence.set_values(column, tags[start:end])
            if confidence:
                probs = (f"{prob:.3f}" for prob in tagged.confidence[column][start:end])
                sentence.set_misc(f"{column.title()}Confidence", probs)


def main(flags: Flags) -> None:
    options = flags.pick("format", "confidence", "encoding")
    for text in tag(load_from_flags(TAGGER, flags), flags.input, **options):
        write_result(text)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
