import datetime

import openpyxl
import pytest

from longloom.common.base.errors import UserError
from longloom.datasets.pairs import open_pairs
from longloom.datasets.qa.files import PairReading


def test_a_spreadsheet_reads_as_it_looks(tmp_path):
    book = openpyxl.Workbook()
    answers = {
        "two\nlines": 42,
        "sum": 0.1 + 0.2,
        "day": datetime.datetime(2024, 2, 1),
        "share": 0.5,
    }
    for row in [["Our questions"], [], ["Question ", "ANSWER"], *answers.items(), []]:
        book.active.append([None, *row])
    book.active["C7"].number_format = "0%"
    book.create_sheet("Notes").append(["more"])
    book.save(tmp_path / "FAQ.XLSX")
    (tmp_path / "~$FAQ.xlsx").write_bytes(b"A lock file.")
    expected = [["two\nlines", "42"], ["sum", "0.3"], ["day", "2024-02-01"], ["share", "50%"]]
    assert open_pairs(tmp_path).texts() == expected


def test_errors_are_empty_and_zeros_and_line_breaks_are_kept(tmp_path):
    book = openpyxl.Workbook()
    answers = {"zip": 501, "phone": 120042, "lookup": "#N/A", "lines": "a_x000D_\nb_x000D_c"}
    for row in [["question", "answer"], *answers.items()]:
        book.active.append(row)
    book.active["B2"].number_format = "00000"
    book.active["B3"].number_format = "000\\-0000"
    book.save(tmp_path / "a.xlsx")
    pairs = open_pairs(tmp_path)
    assert pairs.texts() == [["zip", "00501"], ["phone", "012-0042"], ["lines", "a\nb\nc"]]
    assert pairs.notices["skipped for an empty side"]["first"].endswith("line 4")


def test_a_sheet_is_chosen_by_its_name_or_its_header(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first."])
    book.create_sheet("FAQ").append(["Who?", "She."])
    book.save(tmp_path / "a.xlsx")
    assert open_pairs(tmp_path, reading=PairReading(sheet="FAQ")).texts() == [["Who?", "She."]]
    with pytest.raises(UserError, match="Did you mean FAQ"):
        open_pairs(tmp_path, reading=PairReading(sheet="FAQs"))
    for row in [["Question", "Answer"], ["Why?", "So."]]:
        book.active.append(row)
    book.move_sheet("FAQ", -1)
    book.save(tmp_path / "a.xlsx")
    assert open_pairs(tmp_path).texts() == [["Why?", "So."]]


def test_another_file_under_that_name_is_refused(tmp_path):
    (tmp_path / "a.xlsx").write_text("question,answer\n")
    with pytest.raises(UserError, match=r"a\.xlsx is no sound \.xlsx file"):
        open_pairs(tmp_path)
