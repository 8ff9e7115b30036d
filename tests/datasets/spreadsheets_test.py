import datetime

import openpyxl
import pytest

from longloom.common.base.errors import UserError
from longloom.datasets.pairs import open_pairs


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


def test_another_file_under_that_name_is_refused(tmp_path):
    (tmp_path / "a.xlsx").write_text("question,answer\n")
    with pytest.raises(UserError, match=r"a\.xlsx is no sound \.xlsx file"):
        open_pairs(tmp_path)
