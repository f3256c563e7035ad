"""A long system prompt that several cases share."""

import json

import pytest

import pepe_nb as pn
from pepe_nb.suites import git

POLICY = "Refund within 30 days. " + "Be kind and brief. " * 80
CASES = [{"prompt": name, "expect": {"contains": ["a"]}, "system_prompt": POLICY} for name in "abcde"]


def holding(ws, text):
    return [path.name for path in ws.home.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def with_60(ws, suite="s"):
    return sum("60 days" in prompt for prompt in ws.cases(suite).system_prompt)


@pytest.fixture
def path(ws):
    return ws.save_cases("s", CASES)


def test_an_edit_by_hand_reaches_every_case_and_says_so_once(ws, path):
    path.write_text(path.read_text().replace("30 days", "60 days"))
    with pytest.warns(pn.PepeWarning, match="reaches 5 cases"):
        assert with_60(ws) == 5
    assert (with_60(ws), holding(ws, "30 days")) == (5, [])
    ws.remove_case("s", "a")
    assert with_60(ws) == 4
    assert path.read_text().count("60 days") == 1


def test_an_edit_in_a_frame_reaches_its_rows_and_says_how_many(ws, path, capsys):
    cases = ws.cases("s")
    cases.loc[0, "system_prompt"] = POLICY.replace("30", "60")
    with pytest.warns(pn.PepeWarning, match="system prompt reached 1 case, and left 4"):
        ws.save_cases("s", cases)
    assert with_60(ws) == 1
    ws.save_cases("s", cases.assign(system_prompt=POLICY.replace("30", "60")))
    assert "reached 4 cases" in capsys.readouterr().out
    assert (with_60(ws), holding(ws, "30 days")) == (5, [])


def test_the_spare_serves_when_the_holder_is_deleted_by_hand(ws, path, write, saved):
    write(saved()[1:])
    assert list(ws.cases("s").system_prompt) == [POLICY] * 4


def test_an_edit_of_the_spare_alone_is_not_passed_over(ws, path):
    (spare,) = (path.parent / "setups").iterdir()
    spare.write_text(spare.read_text().replace("30 days", "60 days"))
    with pytest.warns(pn.PepeWarning, match="only a spare copy"):
        assert with_60(ws) == 0


def test_a_file_that_does_not_name_its_holder_says_how_to_share_the_edit(ws, path, write, saved):
    first, *others = saved()
    name = first.pop("shares_setup")
    write([first, *others])
    assert list(ws.cases("s").system_prompt) == [POLICY] * 5
    write([first | {"system_prompt": POLICY.replace("30", "60")}, *others])
    with pytest.warns(pn.PepeWarning, match=f'"shares_setup": "{name}".*4 cases still'):
        assert with_60(ws) == 1


def test_removed_text_stays_in_no_file_but_another_suites(ws, path):
    ws.save_cases("t", CASES)
    ws.cases("s")
    (path.parent / f".{'0' * 32}.tmp").write_text(POLICY)  # left by a writer that was killed
    ws.save_cases("s", [])
    assert len(holding(ws, "30 days")) == 2
    ws.save_cases("t", [])
    assert holding(ws, "30 days") == []


def test_an_edit_on_one_branch_reaches_the_cases_added_on_another(ws, path, tmp_path):
    base, ours, theirs = (tmp_path / name for name in ("base", "ours", "theirs"))
    base.write_bytes(path.read_bytes())
    theirs.write_text(path.read_text().replace("30 days", "60 days"))
    ours.write_bytes(ws.save_cases("s", [*CASES, CASES[0] | {"prompt": "f"}]).read_bytes())
    assert git.merge(base, ours, theirs, path) is None
    assert len(json.loads(ours.read_bytes())) == 6
    path.write_bytes(ours.read_bytes())
    assert with_60(ws) == 6


def test_a_write_straight_after_an_edit_by_hand_says_so_too(ws, path):
    taken = ws.cases("s")
    path.write_text(path.read_text().replace("30 days", "60 days"))
    with pytest.warns(pn.PepeWarning, match="reaches 5 cases"):
        ws.save_cases("s", taken.assign(max_tool_calls=1))
    assert with_60(ws) == 5
