"""Scores every token of some text with a trained Reformer, and prints one JSON object.

longloom reformer evaluate --workdir runs/books --data books/test
"""

from longloom.common.base.flags import run_tool
from longloom.common.cli.generate import EVALUATE_FLAGS, print_evaluation
from longloom.reformer.load import load_from_flags

if __name__ == "__main__":
    run_tool(__doc__, EVALUATE_FLAGS, lambda flags: print_evaluation(load_from_flags(flags), flags))
