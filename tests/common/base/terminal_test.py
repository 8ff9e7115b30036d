import contextlib
import os
import pty
import subprocess
import sys

TOOL = """
from longloom.common.base.errors import require
from longloom.common.base.flags import run_tool, write_result
from longloom.common.base.logs import log

def main(flags):
    write_result(text := "\\x1b[2J\\x9b\\ra\\tb")
    log.warning(text)
    require(False, text)

run_tool("", [], main)
"""
COMMAND = [sys.executable, "-P", "-c", TOOL]


def test_escape_codes_are_text_on_a_terminal():
    screen, terminal = pty.openpty()
    subprocess.run(COMMAND, stdout=terminal, stderr=terminal)
    os.close(terminal)
    seen = b""
    with contextlib.suppress(OSError), os.fdopen(screen, "rb", buffering=0) as file:
        while block := file.read(1000):
            seen += block
    assert seen.count(b"\\x1b[2J\\x9b\\x0da\tb") == 3
    assert b"\x1b" not in seen


def test_escape_codes_stay_exact_in_a_pipe():
    assert subprocess.run(COMMAND, capture_output=True).stdout.decode() == "\x1b[2J\x9b\ra\tb"
