"""The `longloom` command: `longloom FOLDER TOOL FLAGS` is `bazel run //FOLDER:TOOL -- FLAGS`."""

import os
import sys

from longloom.common.base.errors import require, require_choice
from longloom.common.base.flags import run_tool

TOOLS = {
    "tokenize": ("train", "encode", "decode"),
    "datasets": ("documents", "pairs", "records", "inspect"),
    "reformer": ("train", "evaluate", "generate", "serve", "convert"),
    "htrans": ("train", "evaluate", "generate", "serve", "convert"),
    "gpt2_qa": ("train", "evaluate", "generate", "serve", "convert"),
    "spout_lm": ("train", "evaluate", "generate", "serve", "convert", "fill", "extend"),
    "tagger": ("train", "evaluate", "tag"),
    "common": ("check", "devices", "report", "shrink"),
}
_USAGE = "\n".join(
    [
        "Usage: longloom FOLDER TOOL [FLAGS]. Every tool has --help.\n",
        *(f"  longloom {folder} {' | '.join(tools)}" for folder, tools in TOOLS.items()),
    ]
)
_HUGE_PAGES = "glibc.malloc.hugetlb"


def main() -> None:
    names, arguments = sys.argv[1:3], sys.argv[3:]
    asks_for_help = [name for name in names if name in ("--help", "-h")]
    run_tool(_USAGE, [], lambda _: _start(names, arguments), asks_for_help)


def _start(names: list[str], arguments: list[str]) -> None:
    require(len(names) == 2, f"Name a folder and a tool.\n{_USAGE}")
    folder, tool = names
    require_choice("longloom", folder, TOOLS)
    require_choice(f"longloom {folder}", tool, TOOLS[folder])
    # Huge pages speed up training on CPU, and glibc reads the setting only when a process starts.
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if _HUGE_PAGES not in tunables:
        os.environ["GLIBC_TUNABLES"] = f"{_HUGE_PAGES}=1:{tunables}".rstrip(":")
    os.execv(sys.executable, [sys.executable, "-P", "-m", f"longloom.{folder}.{tool}", *arguments])
