"""What the HTML pages share. They have no script and load nothing."""

import html
from collections.abc import Iterable
from pathlib import Path

from longloom.common.base.buckets import locate
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike

_START = """<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="generator" content="Longloom">
"""
_STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em; }
table { border-collapse: collapse; display: block; overflow-x: auto; }
th, td { text-align: left; padding: .25em 1.5em .25em 0; border-bottom: 1px solid #ddd; }"""


def head(title: str, style: str) -> str:
    viewport = '<meta name="viewport" content="width=device-width">'
    return f"{_START}{viewport}<title>{as_text(title)}</title>\n<style>{_STYLE}{style}</style>"


def as_text(value: object) -> str:
    return html.escape(
        "".join(
            c if c.isprintable() or c.isspace() or c in "\u200c\u200d" else "\ufffd"
            for c in str(value)
        )
    )


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """The header is HTML, and the rows are text."""

    def row(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>"

    body = [row("td", map(as_text, cells)) for cells in rows]
    return "\n".join(["<table>", row("th", header), *body, "</table>"]) if body else "<p>None.</p>"


def page_path(output: PathLike) -> Path:
    """Only an earlier page may be replaced."""
    path = locate(output)
    require(
        not path.exists() or path.read_bytes().startswith(_START.encode()),
        f"{path} already exists and is no report. Name another file.",
    )
    return path
