"""Runs a script of examples/. Each is a target of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXPECTED = {
    "reformer": ['"bits_per_byte"', "---\nclass "],
    "htrans": ['"bits_per_byte"'],
    "gpt2_qa": ['"exact_match": 100', "\nThe weft.\n"],
    "spout_lm": ['"output_tokens"'],
    "tagger": ['"upos": 9', "\treturn\t_\tVERB", "\twarp\t_\tNOUN"],
}
COMMAND = f'#!/bin/sh\nm=longloom.$1.$2\nshift 2\nexec "{sys.executable}" -P -m "$m" "$@"\n'


@pytest.mark.parametrize("model", EXPECTED)
def test_example(model, tmp_path):
    (tmp_path / "longloom").write_text(COMMAND)
    (tmp_path / "longloom").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    command = Path("examples", f"{model}.sh"), tmp_path / "the output"
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in EXPECTED[model]), done.stdout
