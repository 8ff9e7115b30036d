"""Tags running text, CoNLL-U, or a sentence a line, and writes CoNLL-U as it goes.

echo 'They buy books. We read them.' | longloom tagger tag --workdir runs/tagger
"""

import gc
import itertools
from collections.abc import Iterator, Sequence

from longloom.common.base.errors import require, require_choice
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, run_tool, write_result
from longloom.common.base.logs import log
from longloom.common.base.sources import ENCODING_FLAG, find_sources
from longloom.common.base.text import name_of, standard_input
from longloom.common.cli.load import load_flags, load_from_flags
from longloom.tagger import conllu, formats, plain_text
from longloom.tagger.conllu import Sentence
from longloom.tagger.family import TAGGER
from longloom.tagger.load import TrainedTagger

FLAGS = [
    Flag(
        "input", str, "A file, a folder of .conllu(p) and .txt, or a glob. Default: standard input."
    ),
    *load_flags(TAGGER),
    ENCODING_FLAG,
    Flag(
        "format",
        str,
        "conllu, raw (running text) or text (a sentence a line, with spaces between its words). "
        "Default: conllu if it looks so, or else raw if the model has a tokenizer.",
    ),
    Flag("columns", str, "The columns to fill, as in lemma,upos. Default: all that it knows."),
    Flag("offsets", bool, "Add each token's place in raw text to MISC, as TokenRange=0:4.", False),
    Flag("confidence", bool, "Add each tag's probability to MISC, as UposConfidence=0.98.", False),
]


def tag(
    tagger: TrainedTagger,
    source: PathLike | None = None,
    *,
    format: str | None = None,
    confidence: bool = False,
    encoding: str = "utf-8",
    columns: Sequence[str] | None = None,
    offsets: bool = False,
) -> Iterator[str]:
    """Yields CoNLL-U in parts of whole sentences. Without `source` it reads standard input."""
    require_choice("--format", format or "text", formats.FORMATS)
    chosen = _chosen_columns(tagger, columns)
    reads_raw = tagger.has_tokenizer or format == "raw" or offsets
    raw = _raw_reader(tagger, offsets) if reads_raw else None
    files = [standard_input()]
    if source not in (None, "-"):
        files = find_sources(source or "", (*conllu.SUFFIXES, ".txt"))
    last = None
    for file in files:
        read = formats.read(file, format, encoding, raw)
        checked = _checked(read, name_of(file), tagger, chosen, confidence, offsets)
        filled = (_filled_in(sentences, tagger, chosen, confidence) for sentences in checked)
        for number, sentences in enumerate(_between_collections(filled)):
            gap = _gap(last, sentences[0]) if last and number == 0 else ""
            yield gap + "".join(map(str, sentences))
            last = sentences[-1]


def _between_collections(parts: Iterator[list[Sentence]]) -> Iterator[list[Sentence]]:
    """Pauses the garbage collector within each part, whose many lists would keep it busy."""
    while True:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            sentences = next(parts, None)
        finally:
            if was_enabled:
                gc.enable()
        if sentences is None:
            return
        yield sentences


def _chosen_columns(tagger: TrainedTagger, names: Sequence[str] | None) -> Sequence[str]:
    if names is None:
        return tagger.columns
    require(names and not isinstance(names, str), "--columns needs a list of one or more columns.")
    columns = list(dict.fromkeys(name.lower() for name in names))
    for column in columns:
        require(
            column in tagger.columns,
            f"--columns has {column!r}, and this model predicts {', '.join(tagger.columns)}.",
        )
    require(
        "head" in columns or "deprel" not in columns,
        "--columns has deprel without head, but a relation is predicted for the model's own head.",
    )
    return columns


def _raw_reader(tagger: TrainedTagger, offsets: bool) -> formats.Reader:
    """Sentences are numbered on from one file to the next."""
    numbers = itertools.count(1)

    def read(blocks: Iterator[str], name: str) -> Iterator[list[Sentence]]:
        starts_document = itertools.chain([True], itertools.repeat(False))
        for segments in tagger.split(blocks, name):
            yield [x.conllu(next(numbers), next(starts_document), offsets) for x in segments]

    return read


def _gap(last: Sentence, first: Sentence) -> str:
    """Returns what keeps one file's last sentence, and its columns, apart from the next file."""
    text = str(last)
    line_ends = text.removeprefix(text.rstrip()).count("\n")
    gap = "\n" * max(0, 2 - line_ends)
    if last.is_plus and not first.is_plus:
        gap += f"# global.columns = {' '.join(first.columns).upper()}\n"
    return gap


def _checked(
    parts: Iterator[list[Sentence]],
    name: str,
    tagger: TrainedTagger,
    columns: Sequence[str],
    confidence: bool,
    offsets: bool,
) -> Iterator[list[Sentence]]:
    """Refuses, or warns of, a file that does not suit the model or the flags."""
    checked = set[tuple[str, ...]]()
    for sentences in filter(None, parts):
        for sentence in sentences:
            if not sentence.words or sentence.columns in checked:
                continue
            require(
                sentence.format == "raw" or not offsets,
                f"{name} is read as {sentence.format}, and --offsets needs --format raw.",
            )
            _check_columns(sentence, columns, confidence, name)
            if sentence.format == "text":
                _warn_of_running_text(sentences, tagger, name)
            checked.add(sentence.columns)
        yield sentences
    if not checked:
        log.warning(
            f"{name} holds no word. If its lines that start with # are text: --format text."
        )


def _warn_of_running_text(sentences: list[Sentence], tagger: TrainedTagger, name: str) -> None:
    forms = [form for sentence in sentences for form in sentence.forms()]
    if plain_text.looks_like_running_text(forms, tagger.seen_forms):
        cure = "Give --format raw" if tagger.has_tokenizer else "Train with --preset full"
        log.warning(
            f"{name} looks like running text, but is read as a sentence a line, with spaces around "
            f"its punctuation. {cure} to have it split."
        )


def _check_columns(sentence: Sentence, columns: Sequence[str], confidence: bool, name: str) -> None:
    """CoNLL-U Plus may have no place for what is predicted."""
    missing = [column.upper() for column in columns if column not in sentence.columns]
    fault = f"{name}: global.columns has no {' or '.join(missing)}"
    require(
        len(missing) < len(columns),
        f"{fault}, so no tag can be written. Add such a column, filled with _.",
    )
    require(
        "misc" in sentence.columns or not (confidence and sentence.is_plus),
        f"{name}: global.columns has no MISC. Add that column, or leave out --confidence.",
    )
    if missing:
        log.warning(f"{fault}, so those tags are not written.")


def _filled_in(
    sentences: list[Sentence], tagger: TrainedTagger, columns: Sequence[str], confidence: bool
) -> list[Sentence]:
    tagged = tagger.predict([sentence.forms() for sentence in sentences])
    end = 0
    for sentence in sentences:
        start, end = end, end + len(sentence.words)
        for column in columns:
            if column not in sentence.columns or not sentence.words:
                continue
            sentence.set_values(column, tagged.tags[column][start:end])
            if confidence:
                probs = (f"{prob:.3f}" for prob in tagged.confidence[column][start:end])
                sentence.set_misc(f"{column.title()}Confidence", probs)
    return sentences


def main(flags: Flags) -> None:
    options = flags.pick("format", "confidence", "encoding", "offsets")
    if flags.columns is not None:
        options["columns"] = flags.columns.replace(",", " ").split()
    for text in tag(load_from_flags(TAGGER, flags), flags.input, **options):
        write_result(text)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
