"""Continues prompts with a trained Reformer, until the end token or --max_tokens.

longloom reformer generate --workdir runs/books --prompt 'It was ' --temperature 0.8
"""

from longloom.common.cli.generate import run_generate
from longloom.reformer.family import REFORMER

if __name__ == "__main__":
    run_generate(REFORMER, __doc__)
