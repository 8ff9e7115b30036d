"""Turns standard input into ids, separated by spaces.

echo 'Call me Ishmael.' | longloom tokenize encode --tokenizer books.model
"""

import json
import sys

from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.json_values import json_records
from longloom.common.base.text import BLOCK_BYTES, TextReader, standard_input, to_bytes
from longloom.tokenize.load import TOKENIZER_FLAGS, load_tokenizer

FLAGS = [
    *TOKENIZER_FLAGS,
    Flag("read_tags", bool, "Take typed tags as control tokens, unless --noread_tags.", True),
    Flag("jsonl", bool, "Read a JSON object a line, and replace its `text` with `ids`.", False),
]


def main(flags: Flags) -> None:
    tokenizer = load_tokenizer(
        flags.tokenizer, emoji=flags.emoji, clean=flags.clean, read_tags=flags.read_tags
    )
    if flags.jsonl:
        records = json_records(TextReader().lines(standard_input()), "standard input", "text", str)
        for place, record in records:
            record["ids"] = tokenizer.encode(to_bytes(record.pop("text"), place)).tolist()
            print(json.dumps(record))
        return
    gap = ""
    while lines := sys.stdin.buffer.readlines(BLOCK_BYTES):
        print(gap, " ".join(map(str, tokenizer.encode(b"".join(lines)).tolist())), sep="", end="")
        gap = " "
    print()


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
