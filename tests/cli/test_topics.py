import os
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import pepe_nb as pn
from pepe_nb.demo import traffic


@pytest.fixture
def month():
    ws = traffic.workspace(os.environ["PEPE_HOME"])
    ws.topics(embedding="words")
    return ws


def test_listing_renaming_and_merging(cli, month):
    assert cli("topics", "rename", 6, "Gift cards").code == 0
    assert cli("topics", "merge", 4, 5, "--name", "Accounts").out == "Merged into topic 4.\n"
    rows = cli("topics", "--json").json
    assert {row["topic"]: row["name"] for row in rows}.items() >= {4: "Accounts", 6: "Gift cards"}.items()
    listed = cli("topics", "--limit", 2)
    assert "Accounts" in listed.out and "largest 2 of 5" in listed.err
    assert (
        len(cli("traces", "--topic", "Gift cards", "--limit", 100, "--json").json)
        >= rows[-1]["conversations"]
    )
    assert "Gift cards" in cli("coverage", "--by", "topic").out
    refused = cli("topics", "rename", 9, "x")
    assert refused.code == 2 and "unknown topic '9'" in refused.err
    assert len(cli("topics", "-n", 3, "--json").json) == 3


def test_the_exit_code_says_whether_to_look(cli, month):
    ended = cli("changes", "--by", "release")
    assert ended.code == 1 and "track_parcel failed" in ended.out and "2 grew with no case" in ended.out
    assert cli("changes", "--by", "release", "--fail-on", "never").code == 0
    quiet = cli("changes", "--at", "2026-03-11", "--until", "2026-03-21")
    assert quiet.code == 0 and "Nothing changed by more than chance" in quiet.out
    mended = ("changes", "--by", "release", "--baseline", "1.5", "--tool", "track_parcel")
    assert (cli(*mended).code, cli(*mended, "--fail-on", "any").code) == (0, 1)
    assert cli("changes", "--at", "2030-01-01").code == 2


def test_the_page_keeps_text_as_text(cli, month):
    name = "<script>alert(1)</script> $5 and $6"
    month.rename_topic(6, name)
    ended = cli("changes", "--at", "2026-03-22", "--report", "out/week.html", "--json")
    page = BeautifulSoup(Path("out/week.html").read_text("utf-8"), "html.parser")
    assert ended.json[0]["what"] == name
    assert not page.script and name in page.table.text and "gift card" in page.table.text
    assert len(page.find_all("svg")) == 2 and "got worse" in page.h1.text
    assert cli("topics", "--report", "topics.html").code == 0
    assert "Of 6 topics, no case covers 1" in Path("topics.html").read_text("utf-8")
    assert "End the name in .html" in cli("topics", "--report", "topics.pdf").err


@pytest.mark.parametrize("width", [4, 8])
def test_both_tables_are_drawn(month, width):
    topics, changes = month.topics(), month.changes(at="2026-03-22")
    [axes] = pn.plot(topics, width=width).axes
    assert [bar.get_width() for bar in axes.patches] == topics.share.tolist()
    assert [bool(bar.get_hatch()) for bar in axes.patches] == (topics.cases == 0).tolist()
    [axes] = pn.plot(changes, width=width).axes
    assert list(axes.lines[0].get_xdata()) == [changes.before[0], changes.after[0]]
    assert "mean +" in pn.plot(changes[changes.kind == "time"], width=width).axes[0].texts[-1].get_text()
    for frame in (topics, changes):
        assert not pn.plot(frame[:0]).axes[0].axison
