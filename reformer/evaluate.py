"""Scores every token of some text with a trained Reformer, and prints one JSON object.

longloom reformer evaluate --workdir runs/books --data books/test
"""

from longloom.common.cli.evaluate import run_evaluate
from longloom.reformer.family import REFORMER

if __name__ == "__main__":
    run_evaluate(REFORMER, __doc__)
