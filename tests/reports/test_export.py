import json
import sys
from xml.etree import ElementTree

import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.escape import unescape
from support.samples import AWKWARD, awkward, models, run

import pepe_nb as pn
from pepe_nb import limits
from pepe_nb.text import unescape_cell


@pytest.fixture
def results():
    return pd.concat([awkward(), models(a="PF EC", b="PP FF")], ignore_index=True)


@pytest.mark.parametrize("name", ["out.jsonl", "new folder/OUT.PARQUET"])
def test_results_come_back_the_same(results, tmp_path, name):
    for frame in (results, run("E", case="007", case_id="1e5"), run("")):
        pd.testing.assert_frame_equal(pn.read_results(pn.export(frame, tmp_path / name)), frame)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.parquet", pd.read_parquet),
        ("a.jsonl", lambda p: pd.read_json(p, lines=True)),
        ("a.csv", pd.read_csv),
    ],
)
def test_what_pandas_reads_back_is_accepted(tmp_path, name, read):
    results = models(a="PF EC", b="PP FF")
    loaded = read(pn.export(results, tmp_path / name))
    for analyse in (pn.summary, pn.assertions, pn.pass_k, pn.compare, lambda r: pn.diff(results, r)):
        pd.testing.assert_frame_equal(analyse(loaded), analyse(results))
    for kind in (".md", ".xml"):
        write = pn.report if kind == ".md" else pn.export
        assert (
            write(loaded, tmp_path / f"1{kind}").read_bytes()
            == write(results, tmp_path / f"2{kind}").read_bytes()
        )


def test_json_lines_are_strict_stable_and_one_to_a_line(results, tmp_path):
    path = pn.export(results, tmp_path / "a.jsonl")
    lines = path.read_text(encoding="utf-8").splitlines()
    assert [json.loads(line, parse_constant=pytest.fail)["case"] for line in lines] == results.case.tolist()
    assert pn.export(pn.read_results(path), tmp_path / "b.jsonl").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_survives_windows(tmp_path, encoding):
    results = run("P F", reply="café")
    path = pn.export(results, tmp_path / "a.jsonl")
    path.write_bytes(path.read_text(encoding="utf-8").replace("\n", "\r\n\r\n").encode(encoding))
    pd.testing.assert_frame_equal(pn.read_results(path), results)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"a": 1}\n<<<<<<< HEAD\n', "line 2"),
        (b'[\n{"name": "a suite"}]', "line 1: expected one result"),
        (b'{"prompt": "hi"}', "does not hold results.*no column suite"),
        (b'{"suite": "s", "case": "c", "model": "m", "passed": true, "checks": [1]}', "should be a dict"),
        (b"PAR1 cut off", "not a whole Parquet file"),
        (b"caf\xe9", "UTF-8"),
        (b" " * 1001, "over the limit"),
    ],
)
def test_a_bad_baseline_is_named(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(limits, "SUITE_BYTES", 1000)
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(pn.PepeError, match=message):
        pn.read_results(tmp_path / "a.jsonl")


def test_csv_keeps_text_and_lists(results, tmp_path):
    path = pn.export(results.rename(columns={"notes": "=notes"}), tmp_path / "a.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbfrun_id,")
    loaded = pd.read_csv(path)
    assert loaded.reply[0] == "'=1+1"
    assert "'=notes" in loaded
    assert [unescape_cell(text) for text in loaded.reply[:8]] == [t.replace("\0", r"\u0000") for t in AWKWARD]
    assert loaded.checks.map(json.loads).tolist() == results.checks.tolist()


def test_xlsx_holds_no_formula_or_link(results, tmp_path):
    results.loc[8:10, "reply"] = ["{=1+1}", "https://example.com", "#N/A"]
    sheet = openpyxl.load_workbook(pn.export(results, tmp_path / "a.xlsx")).active
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n", "b"}
    assert not any(cell.hyperlink for row in sheet for cell in row)
    replies = next(column[1:12] for column in sheet.iter_cols(values_only=True) if column[0] == "reply")
    assert [unescape_cell(unescape(text)) for text in replies] == results.reply[:11].tolist()


def test_a_cell_too_long_for_excel_is_never_cut_silently(tmp_path):
    with pytest.warns(pn.PepeWarning, match="Cut 1 cell"):
        path = pn.export(run("P", reply="😀" * 20_000), tmp_path / "a.xlsx")
    assert pd.read_excel(path).reply[0].endswith("[cut at Excel's limit]")
    path = pn.export(pd.DataFrame({"prompt": ["x" * 40_000]}), tmp_path / "cases.xlsx")
    assert list(pd.read_excel(path)) == ["prompt", "prompt (continued 1)"]


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet", "jsonl"])
def test_other_frames_keep_their_labels(tmp_path, ending):
    read = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}.get(ending)
    read = read or (lambda path: pd.read_json(path, lines=True))
    board = read(pn.export(pn.scoreboard(models(a="P F", b="P P")), tmp_path / f"a.{ending}"))
    assert board.to_dict("records") == [{"suite": "support", "a": 0.5, "b": 1}]
    mixed = pd.DataFrame({"reply": ["a\ud800", "b"], "expected": [{"a": 1}, "text"]}, dtype=object)
    assert read(pn.export(mixed, tmp_path / f"b.{ending}")).reply.tolist() == ["a\ufffd", "b"]


def test_junit_has_a_test_per_attempt_and_a_cancelled_one_is_no_skip(results, tmp_path):
    root = ElementTree.parse(pn.export(pd.concat([results, run("P")]), tmp_path / "a.xml")).getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["17", "11", "2"]
    assert len({(test.get("classname"), test.get("name")) for test in root.iter("testcase")}) == 17
    assert [error.get("message") for error in root.iter("error")] == ["429 rate limit", "cancelled"]
    assert [failure.text for failure in root.iter("failure")][:4] == AWKWARD[:4]


def test_junit_of_skipped_cases_alone_is_refused(tmp_path):
    with pytest.raises(pn.PepeError, match="Every case was skipped"):
        pn.export(run("S S"), tmp_path / "a.xml")


def test_junit_counts_skips_and_keeps_known_and_flaky_failures_green(tmp_path):
    results = pd.concat([run("S"), run("F E", known_failure=True), run("F", flaky=True, variant="v2")])
    root = ElementTree.parse(pn.export(results, tmp_path / "a.xml")).getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["4", "0", "1", "2"]
    assert [test[0].tag for test in root.iter("testcase")] == ["skipped", "skipped", "error", "flakyFailure"]
    assert list(root.iter("testcase"))[3].get("name") == "c0 [v2 / a]"


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_a_long_prompt_is_written_once_and_comes_back(tmp_path, name):
    prompts = ["Be kind. " * 500, "Be brief. " * 500, "Short.", None]
    results = pd.concat([run("P " * 10, system_prompt=prompt) for prompt in prompts], ignore_index=True)
    results.attrs = {"configs": {"r1": object()}}
    path = pn.export(results, tmp_path / name)
    assert path.stat().st_size < 60_000
    if name != "a.csv":
        pd.testing.assert_frame_equal(pn.read_results(path), results)


def test_refusals_write_nothing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    for frame, name, message in [
        (run("P"), "a.txt", "unknown format 'txt'"),
        (run(""), "a.xml", "no results"),
        (run("P"), "a.xlsx", "'export' extra"),
        ([1], "a.csv", "Expected a DataFrame"),
    ]:
        with pytest.raises(pn.PepeError, match=message):
            pn.export(frame, tmp_path / name)
    assert not list(tmp_path.iterdir())
    assert pn.export(run("P"), tmp_path / "a.txt", format="junit").read_text().startswith("<?xml")


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_keys_are_hidden_by_their_shape(tmp_path, ending):
    key = "ghp_" + "a1B2c3" * 6
    frame = pd.DataFrame({"reply": [f"Use {key}", "none"], "calls": [[{"token": key}], []], "n": [1, 2]})
    path = pn.export(frame, tmp_path / f"a.{ending}")
    text = pd.read_parquet(path).to_csv() if ending == "parquet" else path.read_text()
    assert (key in text, text.count("[hidden]"), frame.reply[0]) == (False, 2, f"Use {key}")
