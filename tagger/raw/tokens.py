"""The tokens of running text, and the CoNLL-U from which that text can be rebuilt."""

from typing import NamedTuple

from longloom.tagger.conllu import NO_VALUE, Sentence

_ESCAPES = str.maketrans(
    {" ": r"\s", "\t": r"\t", "\r": r"\r", "\n": r"\n", "|": r"\p", "\\": r"\\"}
)
_EMPTY_FIELDS = [NO_VALUE] * 7


class Token(NamedTuple):
    form: str
    words: list[str]
    start: int
    typed: str
    """It differs from the form if a line break, or any gap but one space, lies inside."""
    spaces: str
    """Those after it."""

    @property
    def end(self) -> int:
        return self.start + len(self.typed)


class Segment(NamedTuple):
    """A sentence that is not yet tagged."""

    tokens: list[Token]
    starts_paragraph: bool
    spaces_before: str
    """Only a text's first sentence can have any."""

    def forms(self) -> list[str]:
        return [word for token in self.tokens for word in token.words]

    def text(self) -> str:
        """Returns it on one line."""
        return "".join(t.form + " " if t.spaces else t.form for t in self.tokens).removesuffix(" ")

    def conllu(self, number: int, starts_document: bool, offsets: bool) -> Sentence:
        lines = ["# newdoc\n"] if starts_document else []
        if self.starts_paragraph:
            lines.append("# newpar\n")
        lines += [f"# sent_id = {number}\n", f"# text = {self.text()}\n"]
        words, before = dict[int, list[str]](), self.spaces_before
        for token in self.tokens:
            misc, first = _misc(token, before, offsets), len(words) + 1
            if len(token.words) > 1:
                span = f"{first}-{len(words) + len(token.words)}"
                lines.append("\t".join([span, token.form, *_EMPTY_FIELDS, f"{misc}\n"]))
                misc = NO_VALUE
            for word_id, word in enumerate(token.words, first):
                words[len(lines)] = [str(word_id), word, *_EMPTY_FIELDS, f"{misc}\n"]
                lines.append("")  # It is written from `words`.
            before = ""
        return Sentence([*lines, "\n"], words, format="raw")


def _misc(token: Token, before: str, offsets: bool) -> str:
    items = []
    if not token.spaces:
        items.append("SpaceAfter=No")
    elif token.spaces != " ":
        items.append(f"SpacesAfter={_escaped(token.spaces)}")
    if before:
        items.append(f"SpacesBefore={_escaped(before)}")
    if token.typed != token.form:
        items.append(f"SpacesInToken={_escaped(token.typed)}")
    if offsets:
        items.append(f"TokenRange={token.start}:{token.end}")
    return "|".join(items) or NO_VALUE


def _escaped(text: str) -> str:
    """The escapes are UDPipe's, and \\uXXXX for the spaces that it would leave bare."""
    return "".join(
        rf"\u{ord(c):04X}" if c.isspace() or c == "\ufeff" else c for c in text.translate(_ESCAPES)
    )
