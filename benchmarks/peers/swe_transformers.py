"""Times Transformers' GPTSAN tokenizer on the `tokenize` workload.

Arguments: the vocabularies' folder, the number of passes, and the files. Prints the seconds.
"""

import json
import sys
import time
from pathlib import Path

import transformers


def main() -> None:
    folder, passes, *files = sys.argv[1:]
    tokenizer = transformers.GPTSanJapaneseTokenizer(
        f"{folder}/ja-swe36k.txt", f"{folder}/emoji.json"
    )
    texts, seconds = [Path(file).read_text() for file in files], []
    for _ in range(int(passes)):
        start = time.perf_counter()
        for text in texts:
            tokenizer.encode(text)
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
