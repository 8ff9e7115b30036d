"""Serves a trained model to OpenAI's clients.

longloom reformer serve --workdir runs/books --port 8000
"""

from longloom.common.cli.serve import run_serve
from longloom.reformer.family import REFORMER

if __name__ == "__main__":
    run_serve(REFORMER, __doc__)
