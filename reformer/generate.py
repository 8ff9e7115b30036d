"""Continues prompts with a trained Reformer, until the end token or --max_tokens.

longloom reformer generate --workdir runs/books --prompt 'It was ' --temperature 0.8
"""

from longloom.common.base.flags import run_tool
from longloom.common.cli.generate import GENERATE_FLAGS, print_samples
from longloom.reformer.load import load_from_flags

if __name__ == "__main__":
    run_tool(__doc__, GENERATE_FLAGS, lambda flags: print_samples(load_from_flags(flags), flags))
