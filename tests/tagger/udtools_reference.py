"""Universal Dependencies' own tools: `score OUTPUT (GOLD SYSTEM)...`, or `validate FLAGS`."""

import json
import sys
from pathlib import Path

from udtools import cli, udeval


def score(output, *files):
    read = list(map(udeval.load_conllu_file, files))
    results = map(udeval.evaluate, read[::2], read[1::2])
    scores = [{name: 100 * score.f1 for name, score in result.items()} for result in results]
    Path(output).write_text(json.dumps(scores))


if __name__ == "__main__":
    sys.exit(score(*sys.argv[1:]) if sys.argv.pop(1) == "score" else cli.main())
