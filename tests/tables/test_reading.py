import gzip

import openpyxl
import pandas as pd
import pytest

import pepe_nb as pn
from pepe_nb.tables.reading import is_table, read_tables

ROWS = [{"prompt": "Olá, you", "reply": "007"}, {"prompt": "b", "reply": None}]


def rows(source, **options):
    tables = read_tables(source, lambda cells: "prompt" in cells, **options)
    return [row for table in tables for _, row in table.rows()]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", 'prompt,reply\r\n"Olá, you",007\r\n\r\nprompt,reply\r\nb,\r\n'.encode("utf-8-sig")),
        ("a.csv", "sep=;\nprompt;reply\nOlá, you;007\nb;\n".encode()),
        ("a.txt", "My log\n\nprompt\treply\nOlá, you\t007\nb\n".encode("utf-16")),
        ("a.csv.gz", gzip.compress('prompt, reply\n"Olá, you", 007\nb, \n'.encode(), mtime=0)),
        ("a.jsonl", '{"prompt": "Olá, you", "reply": "007"}\n\n{"prompt": "b", "reply": NaN}'.encode()),
        ("a.json", '[\n{"prompt": "Olá, you", "reply": "007"},\n{"prompt": "b"}]'.encode()),
    ],
)
def test_files_as_people_save_them(tmp_path, name, data):
    (path := tmp_path / name).write_bytes(data)
    assert rows(path) == ROWS
    assert is_table(path) == ("json" not in name)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", "prompt\né".encode("cp1252"), "not UTF-8"),
        ("a.csv", b'prompt,reply\n"open,b\n', "not a sound table"),
        ("a.csv", b"prompt,Prompt \na,b", "2 columns named"),
        ("a.csv.gz", gzip.compress(b"prompt\na", mtime=0)[:-6], "damaged"),
        ("a.xlsx", b"prompt,reply", "not a sound table"),
        ("a.ods", b"", "Save it as .xlsx"),
        ("a.jsonl", b'{"prompt": 1}\n7', "line 2: a row is an object"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, data, message):
    (path := tmp_path / name).write_bytes(data)
    with pytest.raises(pn.PepeError, match=message):
        rows(path)


def test_a_frames_rows_are_plain_and_have_their_places():
    frame = pd.DataFrame(
        {"n": pd.array([1, None], "Int64"), "tags": [("a",), None]}, pd.Index(["x", "y"], name="id")
    )
    assert list(read_tables(frame, any)[0].rows()) == [
        ("row 1", {"id": "x", "n": 1, "tags": ["a"]}),
        ("row 2", {"id": "y", "n": None, "tags": None}),
    ]


def workbook(tmp_path, cells, formats=(), merged=None):
    book = openpyxl.Workbook()
    for row in [("prompt", "answer"), *enumerate(cells)]:
        book.active.append(row)
    for number, form in enumerate(formats, 2):
        book.active.cell(number, 2).number_format = form
    if merged:
        book.active.merge_cells(merged)
    book.save(tmp_path / "a.xlsx")
    return tmp_path / "a.xlsx"


def test_a_workbooks_number_is_read_as_it_is_shown(tmp_path):
    path = workbook(tmp_path, [0.5, 0.125, 7, 1.5, 1.234], ["0%", "0%", "000", "0.00", "0.00"])
    assert [row["answer"] for row in rows(path, as_typed=True)] == ["50%", "12.5%", "007", "1.50", 1.234]
    assert rows(path)[0]["answer"] == 0.5


def test_no_cell_of_a_workbook_only_looks_empty(tmp_path):
    path = workbook(tmp_path, ["Paris", None, "#N/A", "=A2", None], merged="B2:B3")
    assert [row["answer"] for row in rows(path)] == ["Paris", "Paris", "#N/A", "#UNCALCULATED! =A2", None]
