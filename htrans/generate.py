"""Continues prompts of any length with a trained htrans model.

longloom htrans generate --workdir runs/books --prompt_file first_half.txt
"""

from longloom.common.cli.generate import run_generate
from longloom.htrans.family import HTRANS

if __name__ == "__main__":
    run_generate(HTRANS, __doc__)
