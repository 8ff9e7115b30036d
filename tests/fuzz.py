"""Feeds a reader mutated files, and keeps each that ends in a traceback or takes 30 seconds.

./bazel run //tests:fuzz -- --reader tables --minutes 10 --output faults/
"""

import collections
import gzip
import io
import logging
import os
import random
import shutil
import signal
import struct
import sys
import tempfile
import time
import traceback
import zipfile
from pathlib import Path

import pyarrow.parquet

from longloom.common.base.errors import UserError
from longloom.common.base.flags import Flag, run_tool, write_json
from longloom.common.base.sources import Reading, table_texts
from longloom.datasets.gptsan import tfrecord
from longloom.datasets.gptsan.layout import Layout
from longloom.datasets.qa.files import PairReader, PairReading
from longloom.datasets.records import open_records
from longloom.tagger import conllu, formats
from longloom.tagger.treebank import Treebank
from longloom.tokenize.load import load_tokenizer

FLAGS = [
    Flag("reader", str, "tables, conllu or tfrecord.", required=True),
    Flag("minutes", float, "Of the processor's time.", 10),
    Flag("seed", int, "Decides the mutations.", 0),
    Flag("output", str, "The folder for the files that fail.", required=True),
]
HERE = Path(__file__).parent
SECONDS = 30
SNIPPETS = [bytes([byte]) for byte in b"\0\t\n\r \"#',-.0:;[\\]_{|}\x1b\x80\xff"]
SNIPPETS += [x.encode() for x in ("\ufeff", "\u2028", "²", "٣", "1-2", "1.1", "9" * 5000, "1e999")]
SNIPPETS += [b"null", b"NaN", b"[]", b"{}", b"\\ud800", b"sep=;\n", b"# global.columns = FORM\n"]
RANGED = "1-2\tdon't" + "\t_" * 7 + "\tSpaceAfter=No\n1\tdo\tdo\tAUX\t_\t_\t0\troot\t_\t_\n"
RANGED += "2\tn't\tnot\tPART\t_\t_\t1\tadvmod\t_\t_\n2.1\tx" + "\t_" * 8 + "\n\n# newpar\n"


class Hang(BaseException):
    pass


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4, 16])):
        start = rng.randrange(len(data) + 1)
        span = slice(start, start + rng.choice([0, 1, 1, 2, 8, 64, len(data)]))
        other = rng.randrange(len(data) + 1)
        copies = bytes(data[span][:200]) * rng.choice([2, 300])
        parts = b"", rng.randbytes(1), rng.choice(SNIPPETS), data[other : other + 40], copies
        data[span] = rng.choice(parts)
    return bytes(data)


def mutated_table(name, data, rng):
    """A workbook's checksums would stop most changes, so they are mostly made inside it."""
    if not name.endswith(".xlsx") or rng.random() < 0.1:
        return mutated(data, rng)
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(output, "w") as new:
        chosen = rng.choice(old.namelist())
        for part in old.namelist():
            new.writestr(part, mutated(old.read(part), rng) if part == chosen else old.read(part))
    return output.getvalue()


def mutated_records(name, data, rng):
    """Half of the damage is done under checksums that are right."""
    if rng.random() < 0.5:
        return mutated(data * 3, rng)
    payload = mutated(data[12:-4], rng)
    length = struct.pack("<Q", len(payload))
    sums = [struct.pack("<I", tfrecord._masked(part)) for part in (length, payload)]
    return rng.choice([b"", data]) + length + sums[0] + payload + sums[1]


def table_seeds():
    files = sorted((HERE / "datasets" / "input_cases").rglob("*"))
    suffixes = ".csv", ".tsv", ".json", ".jsonl", ".xlsx"
    parquet = io.BytesIO()
    columns = {"question": ["a?", "b?"], "answer": [["c"], None], "text": ["d", "e"]}
    pyarrow.parquet.write_table(pyarrow.table(columns), parquet, compression="none")
    seeds = [(file.name, file.read_bytes()) for file in files if file.suffix in suffixes]
    return seeds + 2 * [("a.parquet", parquet.getvalue())]


def conllu_seeds():
    files = sorted((HERE / "tagger" / "data").glob("*.*"))
    seeds = [(file.name, file.read_bytes()) for file in files]
    return seeds + 3 * [("ranged.conllu", 2 * RANGED.encode())]


def record_seeds():
    features = {"x": range(8), "y": range(-1, 7), "i": 3, "num_input": 2}
    return [("a.tfrecord", tfrecord.encode(features))]


def read_table(path, rng):
    if rng.random() < 0.8:
        PairReader(path, load_tokenizer(), PairReading()).read()
    else:
        list(table_texts(path, Reading(), {}))


def read_conllu(path, rng):
    if rng.random() < 0.5:
        treebank = Treebank.of(conllu.read_sentences(path), ("lemma", "head", "deprel"), True)
        list(treebank.tokens())
        treebank.fingerprint()
    else:
        [str(sentence) for block in formats.read(path, None) for sentence in block]


def read_records(path, rng):
    skip_damaged = rng.random() < 0.5
    records = open_records(path, None, Layout(), any_length=True, skip_damaged=skip_damaged)
    [records[i] for i in range(len(records))]


READERS = {
    "tables": (table_seeds, mutated_table, read_table),
    "conllu": (conllu_seeds, lambda _, data, rng: mutated(data, rng), read_conllu),
    "tfrecord": (record_seeds, mutated_records, read_records),
}


def hang(*_):
    raise Hang


def outcome(read, path, rng, output):
    signal.alarm(SECONDS)
    try:
        read(path, rng)
    except UserError:
        return "refused"
    except (Exception, Hang) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        fault = f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
        (output / f"{fault}.traceback").write_text(traceback.format_exc(), errors="replace")
        shutil.copy(path, output / f"{fault}-{path.name}")
        return fault
    finally:
        signal.alarm(0)
    return "read"


def main(flags):
    make_seeds, mutate, read = READERS[flags.reader]
    seeds, rng, counts = make_seeds(), random.Random(flags.seed), collections.Counter()
    output, end = Path(flags.output), time.process_time() + 60 * flags.minutes
    output.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGALRM, hang)
    logging.disable()
    while time.process_time() < end:
        name, data = rng.choice(seeds)
        data = mutate(name, data, rng)
        if rng.random() < 0.05:
            name, data = (
                f"{name}.gz",
                rng.choice([mutated, lambda x, _: x])(gzip.compress(data), rng),
            )
        with tempfile.TemporaryDirectory() as folder:
            os.environ["LONGLOOM_CACHE"] = folder
            Path(folder, name).write_bytes(data)
            counts[outcome(read, Path(folder, name), rng, output)] += 1
    write_json(counts)
    sys.exit(not counts.keys() <= {"read", "refused"})


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
