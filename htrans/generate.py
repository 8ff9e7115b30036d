"""Continues prompts of any length with a trained htrans model.

longloom htrans generate --workdir runs/books --prompt_file first_half.txt
"""

from longloom.common.base.flags import run_tool
from longloom.common.cli.generate import GENERATE_FLAGS, print_samples
from longloom.htrans.load import MEMORY_SIZE_FLAG, load_from_flags

FLAGS = [*GENERATE_FLAGS, MEMORY_SIZE_FLAG]

if __name__ == "__main__":
    run_tool(__doc__, FLAGS, lambda flags: print_samples(load_from_flags(flags), flags))
