"""Serves a trained model to OpenAI's clients.

longloom htrans serve --workdir runs/books --port 8000
"""

from longloom.common.cli.serve import run_serve
from longloom.htrans.family import HTRANS

if __name__ == "__main__":
    run_serve(HTRANS, __doc__)
