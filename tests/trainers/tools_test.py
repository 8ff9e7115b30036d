"""What holds for every tool: its help, and what it imports."""

import subprocess
import sys

import pytest

from tests.trainers.families import FAMILIES

LIGHT = ["tokenize.train", "tokenize.encode", "tokenize.decode"]
LIGHT += [f"datasets.{name}" for name in ("documents", "pairs", "records", "inspect")]
TOOLS = [f"{family}.{name}" for family in FAMILIES for name in ("train", "evaluate")]
TOOLS += [f"{family}.{name}" for family in FAMILIES[:4] for name in ("generate", "convert")]
TOOLS += ["spout_lm.fill", "spout_lm.extend", "tagger.tag", "common.devices", "common.report"]


@pytest.mark.parametrize("name", LIGHT + TOOLS)
def test_help_has_a_line_an_example_and_no_librarys_flags(tool, name):
    text = tool(name, "--help").out
    assert text.partition("\n\n")[0].endswith(".")
    assert f"longloom {name.replace('.', ' ')}" in text
    assert not any(
        flag in text for flag in ("--logtostderr", "--jax_", "--flagfile", "--verbosity")
    )
    flag = text.partition("\n  --")[2].split()[0]
    tool(name, f"--{flag}x=1").refused(f"Did you mean --{flag}?")


def test_help_gives_a_default_list_as_it_is_typed(tool):
    assert "Default: base_htrans.gin." in " ".join(tool("htrans.convert", "--help").out.split())


def test_the_tools_for_text_import_neither_jax_nor_tensorflow():
    imports = "".join(f"import longloom.{name}\n" for name in LIGHT)
    check = "import sys\nassert not sys.modules.keys() & {'jax', 'tensorflow', 'grain'}"
    assert subprocess.run([sys.executable, "-P", "-c", imports + check]).returncode == 0


def test_generate_and_tag_import_nothing_slow_that_they_do_not_use():
    names = [f"{family}.generate" for family in FAMILIES[:4]] + ["tagger.tag"]
    imports = "".join(f"import longloom.{name}\n" for name in names)
    check = "import sys\nassert not sys.modules.keys() & {'tensorboardX', 'matplotlib'}"
    assert subprocess.run([sys.executable, "-P", "-c", imports + check]).returncode == 0
