"""Turns the ids on standard input back into text.

echo 106 107 | longloom tokenize decode --tokenizer bytes
"""

import json

from longloom.common.base.errors import UserError, require
from longloom.common.base.flags import Flag, Flags, run_tool, write_result
from longloom.common.base.json_values import json_records
from longloom.common.base.text import TextReader, standard_input
from longloom.tokenize.load import TOKENIZER_FLAGS, load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    *TOKENIZER_FLAGS,
    Flag("jsonl", bool, "Read a JSON object a line, and replace its `ids` with `text`.", False),
]


def main(flags: Flags) -> None:
    tokenizer = load_tokenizer(flags.tokenizer, emoji=flags.emoji, clean=flags.clean)
    if flags.jsonl:
        lines = TextReader().lines(standard_input())
        for place, record in json_records(lines, "standard input", "ids", list):
            ids = record.pop("ids")
            require(all(type(i) is int for i in ids), f"{place}: ids must be whole numbers.")
            tokenizer.check(ids, place)
            record["text"] = _decode(tokenizer, ids)
            print(json.dumps(record))
        return
    for number, line in enumerate(standard_input(), start=1):
        place = f"standard input, line {number}"
        ids = [_parse(word, place) for word in line.split()]
        tokenizer.check(ids, place)
        write_result(_decode(tokenizer, ids))


def _decode(tokenizer: Tokenizer, ids: list[int]) -> str:
    if tokenizer.takes_any_bytes:
        return tokenizer.decode(ids).decode(errors="surrogateescape")
    return tokenizer.to_text(ids)


def _parse(word: bytes, place: str) -> int:
    try:
        return int(word)
    except ValueError:
        raise UserError(f"{place}: {word[:20].decode(errors='replace')!r} is not an id.") from None


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
