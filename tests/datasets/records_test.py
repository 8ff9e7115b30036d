"""Writing GPTSAN's records, and reading them back."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longloom.common.base.errors import UserError
from longloom.datasets.gptsan import tfrecord
from longloom.datasets.gptsan import writing as record_writing
from longloom.datasets.gptsan.layout import Cutter, Layout
from longloom.datasets.records import open_records, write_records
from longloom.tokenize.controls import ControlTokenizer
from longloom.tokenize.load import load_tokenizer
from tests.support.swe import small_swe
from tests.support.texts import prose, write_documents

IDS = ControlTokenizer(load_tokenizer())


def read(source, tokenizer=None, **options):
    records = open_records(source, tokenizer, Layout(), any_length=True, **options)
    return [records[i] for i in range(len(records))]


def write(folder, texts, tokenizer=None, **layout):
    source = write_documents(folder / "text", texts)
    write_records(source, folder / "out", tokenizer=tokenizer, layout=Layout(**layout))
    return read(folder / "out")


def unmasked(record, offset=1):
    """Returns the prefix as it was, and the body."""
    x, y, _, segment = record
    labels = y[1 - offset : segment - offset]
    return [*np.where(labels >= 0, labels, x[1:segment]), *y[segment:][y[segment:] >= 0]]


def test_the_worked_example(data, tmp_path):
    tokenizer = load_tokenizer(data / "ja_vocab" / "ja-swe36k.txt")
    ((x, y, _, segment),) = write(tmp_path, ["猫だ。ああああ犬！"], tokenizer, length=14)  # noqa: RUF001
    assert x.tolist() == [
        35993,
        35998,
        31448,
        30672,
        35995,
        30622,
        35997,
        31412,
        35995,
        35715,
        35999,
        *[35996] * 3,
    ]
    assert y.tolist() == [
        -1,
        31448,
        30672,
        35676,
        30622,
        35997,
        31412,
        35487,
        35715,
        35999,
        *[-1] * 4,
    ]
    assert segment == 1
    assert ControlTokenizer(tokenizer).random_ids.max() == 35_736


@settings(max_examples=150)
@given(
    st.lists(st.binary(max_size=30), min_size=1, max_size=6),
    st.sampled_from([("lm", True), ("mlm", True), ("mlm", False), ("hybrid", True)]),
    st.integers(4, 24),
)
def test_no_text_is_lost_and_only_the_end_teaches_stopping(lines, mode, length):
    layout = Layout(mode=mode[0], offset_masks=mode[1], length=length, mask_share=0.5)
    cutter, found = Cutter(iter(lines), layout, IDS, np.random.default_rng(0)), []
    while not cutter.finished:
        x, y, _, segment = record = cutter.cut(0)
        assert (x[0], x[segment], len(x)) == (IDS.start, IDS.segment, length)
        scored = y[segment:-1] >= 0
        np.testing.assert_array_equal(x[segment + 1 :][scored], y[segment:-1][scored])
        found += unmasked(record, mode[1])
    assert found == [*IDS.encode(b"\n".join([*lines, b""])), IDS.end_id]


@pytest.mark.parametrize("length", [4, 5, 7, 64])
def test_swe_lines_are_rewritten_wherever_a_record_ends(tmp_path, length):
    ids = ControlTokenizer(small_swe(tmp_path))
    records = write(
        tmp_path, [f" 猫{'あ' * 40}。糸糸糸｡犬犬\n\nftp://x だだだ"], ids.base, length=length
    )
    text = ids.to_text([i for record in records for i in unmasked(record)])
    assert text.replace("あ" * 4, "あ" * 3) == "猫あああ。糸糸糸｡犬犬\n\n<URL> だだだ\n"
    assert sum((record.x == ids.stop).sum() for record in records) == 1


def test_the_masks_have_their_labels_and_shares(tmp_path):
    records = write(
        tmp_path,
        [prose(30_000)],
        mode="hybrid",
        length=200,
        mask_share=0.3,
        most_masks=40,
        hybrid_rate=0.7,
    )
    assert np.mean([record.num_input > 1 for record in records]) == pytest.approx(0.7, abs=0.05)
    shown, hidden = [], []
    for x, y, _, segment in records:
        labelled = y[: segment - 1] >= 0
        assert x[segment] == IDS.segment
        assert labelled.sum() == min(int(0.3 * (segment - 1)), 40)
        assert labelled[x[1:segment] == IDS.mask].all()
        shown, hidden = [*shown, *x[1:segment][labelled]], [*hidden, *y[: segment - 1][labelled]]
    assert np.mean(np.equal(shown, IDS.mask)) == pytest.approx(0.8, abs=0.015)
    assert np.mean(np.equal(shown, hidden)) == pytest.approx(0.1, abs=0.01)


def test_a_first_sentence_says_whether_the_text_follows(tmp_path):
    text = "".join(f"{number:04}\n" for number in range(3000))
    found, verdicts = [], []
    for record in write(tmp_path, [text], mode="mlm", length=32, next_sentence=True):
        stop = record.x.tolist().index(IDS.stop)
        verdicts.append(record.y[stop - 1])
        found += unmasked(record)[0 if verdicts[-1] == IDS.stop else stop :]
    assert IDS.to_text(found) == text
    assert set(verdicts) == {IDS.stop, IDS.end_id}
    assert verdicts.count(IDS.stop) / len(verdicts) == pytest.approx(0.5, abs=0.07)


def test_classes_come_from_folders_or_a_list(tool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b", "a", "_raw"):
        write_documents(tmp_path / "text" / name, [name, name * 2])
    assert "_raw" in tool("datasets.records", "--input=text", "--output=folders").err
    assert json.loads(tool("datasets.inspect", "--input=folders").out)["classes"] == {
        "a": 2,
        "b": 2,
    }
    lists = {
        "filename,fileid\ntext/a/0000.txt,16777217\ntext/b/0000.txt,3\n": (16_777_217, 3),
        "text/a/0000.txt;z\r\ntext/b/0000.txt;y": (1, 0),
    }
    for number, (text, (a, b)) in enumerate(lists.items()):
        (tmp_path / "list.csv").write_text(text)
        assert tool("datasets.records", "--input_files=list.csv", f"--output={number}").status == 0
        assert {IDS.to_text(unmasked(r)): r.i for r in read(str(number))} == {"a\n": a, "b\n": b}
    (tmp_path / "list.csv").write_text("text/a/0000.txt\nnone.txt\n")
    tool("datasets.records", "--input=list.csv", "--output=x").refused("line 2", "none.txt")
    tool("datasets.records", "--input=text", "--output=x", "--no_offset_mlm").refused("--mode mlm")


def test_records_depend_on_the_seed_and_not_on_processes(tmp_path, monkeypatch):
    text = write_documents(tmp_path / "text", [prose(50, seed) for seed in range(5)])

    def written(name, seed):
        write_records(
            text, tmp_path / name, layout=Layout(mode="hybrid", length=32), seed=seed, workers=2
        )
        return [
            path.read_bytes() for path in sorted((tmp_path / name).glob("hybrid_000?.tfrecord"))
        ]

    first, other = written("first", 0), written("other", 1)
    monkeypatch.setattr(record_writing, "_PARALLEL_BYTES", 0)
    assert written("parallel", 0) == first != other
    numbers = [record.i for record in read(tmp_path / "first" / "hybrid_0001.tfrecord")]
    assert numbers == list(range(1, 2 * len(numbers), 2))


def record_bytes(i, length=8, top=9):
    return tfrecord.encode({"x": [top] * length, "y": [1] * length, "i": i, "num_input": 1})


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("damaged", "rest", "words"),
    [
        (flipped(record_bytes(1), 20), [2], "checksum"),
        (flipped(record_bytes(1), 1), [2], "checksum of the record's length"),
        (record_bytes(1)[:-3], [], "cut off"),
        (record_bytes(1, length=9), [2], "length 9, not 8"),
        (record_bytes(1, top=265), [2], "vocabulary"),
    ],
)
def test_damage_is_named_or_counted(tmp_path, caplog, compress, damaged, rest, words):
    path = tmp_path / "a.tfrecord"
    path.write_bytes(compress(record_bytes(0) + damaged + b"".join(map(record_bytes, rest))))
    with pytest.raises(UserError, match=f"a.tfrecord, offset {len(record_bytes(0))}: .*{words}"):
        read(path, IDS.base)
    assert [record.i for record in read(path, IDS.base, skip_damaged=True)] == [0, *rest]
    assert open_records(path, IDS.base, Layout(length=8), skip_damaged=True).skipped == 1


def test_a_file_that_ends_early_is_noticed(tmp_path):
    write(tmp_path, [prose(99)], length=16)
    (path,) = tmp_path.glob("out/*.tfrecord")
    whole = path.read_bytes()
    with path.open("rb") as file:
        path.write_bytes(next(tfrecord.frames(file)).data)
    with pytest.raises(UserError, match="cut off at 1 of"):
        read(tmp_path / "out")
    path.write_bytes(gzip.compress(whole)[:-20])
    with pytest.raises(UserError, match="gzip"):
        read(path)


def test_held_out_records_are_never_trained_on(tmp_path):
    write(tmp_path, [prose(999)] * 2, length=32)
    parts = open_records(tmp_path / "out", None, Layout(length=32)).hold_out("out")
    train, dev = ({part[i].x.tobytes() for i in range(len(part))} for part in parts)
    assert len(dev) == len(train | dev) // 20
    assert not train & dev


def test_a_script_without_a_main_guard_runs_once_while_processes_write(tmp_path):
    write_documents(tmp_path / "text", [prose(300), prose(400)])
    (tmp_path / "script.py").write_text(
        "from longloom.datasets import records\n"
        "from longloom.datasets.gptsan import writing\n"
        "print('started')\n"
        "writing._PARALLEL_BYTES, writing.os.cpu_count = 0, lambda: 2\n"
        "records.write_records('text', 'records', workers=2)\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path) == b"started\n"
    assert len(list((tmp_path / "records").glob("*.tfrecord"))) >= 2
