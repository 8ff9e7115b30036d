"""One self-contained HTML page of a tagger's mistakes."""

from collections.abc import Iterator, Mapping
from typing import Any

from longloom.common.base import pages
from longloom.common.base.pages import as_text
from longloom.tagger.scores import drawing
from longloom.tagger.scores.comparison import NO_HEAD
from longloom.tagger.scores.mistakes import Excerpt, Mistake, Mistakes
from longloom.tagger.scores.scorer import Scorer

_STYLE = """
summary { cursor: pointer; }
.mistake { margin: .75em 0 1.25em 1em; overflow-wrap: anywhere; }
.mistake p { margin: .2em 0; }
.tree { overflow-x: auto; }
small { color: #555; }
"""


def errors_page(data: object, scores: Mapping[str, Any], scorer: Scorer, mistakes: Mistakes) -> str:
    figures = {name: f"{value:.2f}" for name, value in scores.items() if type(value) is float}
    return "\n".join(
        [
            pages.head("Longloom: a tagger's mistakes", _STYLE + drawing.STYLE),
            f"<h1>Mistakes on {as_text(data)}</h1>",
            pages.table(["words", *figures], [[f"{scores['words']:,}", *figures.values()]]),
            "<h2>The commonest confusions</h2>",
            *_confusions(scores["confusions"], mistakes),
            "<h2>Confident disagreements</h2>",
            "<p>Here the model is surest, and the treebank differs. The treebank may be wrong.</p>",
            *_surest(scorer, mistakes),
            "<h2>Each tag and relation</h2>",
            *_by_tag(scorer),
            "</html>\n",
        ]
    )


def _confusions(confusions: Mapping[str, Any], mistakes: Mistakes) -> Iterator[str]:
    for name, commonest in confusions.items():
        yield f"<h3>{name.upper()}</h3>" + ("" if commonest else "<p>None.</p>")
        for confusion in commonest:
            gold, predicted = confusion["gold"], confusion["predicted"]
            title = f"{gold} taken for {predicted}: {confusion['count']:,}"
            yield _folded(title, "".join(map(_mistake, mistakes.examples[name, gold, predicted])))


def _surest(scorer: Scorer, mistakes: Mistakes) -> Iterator[str]:
    for column in scorer.scored_columns():
        shown = "".join(map(_mistake, mistakes.surest[column]))
        yield _folded(column.upper(), shown or "<p>None.</p>")


def _by_tag(scorer: Scorer) -> Iterator[str]:
    for name, tags in scorer.by_tag().items():
        rows = [
            [tag, f"{own['count']:,}", *(f"{own[x]:.1f}" for x in ("precision", "recall", "f1"))]
            for tag, own in tags.items()
        ]
        yield _folded(name.upper(), pages.table(["", "count", "precision", "recall", "F1"], rows))


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{as_text(title)}</summary>{body}</details>"


def _mistake(mistake: Mistake) -> str:
    gold, predicted = mistake.gold, mistake.predicted
    parts = [
        f'<p dir="auto">{_sentence(gold)}</p>',
        f"<p>The treebank has <b>{as_text(gold.value)}</b>, and the model "
        f"<b>{as_text(predicted.value)}</b>, {mistake.confidence:.1%} sure. "
        f"<small>{as_text(mistake.place)}</small></p>",
    ]
    if set(predicted.heads) != {NO_HEAD}:
        for title, excerpt in (("Treebank", gold), ("Model", predicted)):
            parts.append(f'<small>{title}</small><div class="tree">{drawing.tree(excerpt)}</div>')
    return f'<div class="mistake">{"".join(parts)}</div>'


def _sentence(excerpt: Excerpt) -> str:
    words = list(map(as_text, excerpt.forms))
    words[excerpt.focus] = f"<mark>{words[excerpt.focus]}</mark>"
    before, after = ("[…]" if is_cut else "" for is_cut in excerpt.is_cut)
    return " ".join([before, *words, after]).strip()
