import shutil

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from support.samples import AWKWARD, awkward, models, run

import pepe_nb as pn
from pepe_nb.reports import report


@pytest.fixture
def page(tmp_path):
    def write(results, baseline=None):
        return BeautifulSoup(pn.report(results, tmp_path / "a.html", baseline).read_bytes(), "html.parser")

    return write


@pytest.fixture
def comment(tmp_path):
    return lambda results, baseline=None: pn.report(results, tmp_path / "a.md", baseline).read_text("utf-8")


@pytest.mark.parametrize(
    ("results", "baseline", "opening"),
    [
        (run("P P"), None, "Everything passed: a passed 2 of 2 cases (pass rate 100%, 95% interval 34% to"),
        (run("PP PF"), None, "1 case to look at: a passed 1 of 2 cases on every repeat"),
        (run("P E"), None, "Run again before deciding"),
        (models(a="F " * 8, b="P " * 8), None, "Switch to b: it is better than a by 100 points on 8 cases"),
        (models(a="F " * 8, b="P " * 8), "b", "Keep b: a is worse by 100 points"),
        (models(a="F P", b="P P"), "a", "The comparison is inconclusive: b is ahead of a by 50 points"),
        (models(a="F P", b="P F"), "a", "The comparison is inconclusive: b and a tie"),
        (
            models(a="E " * 7 + "P", b="P " * 8),
            "a",
            "Run again before deciding: 7 attempts ended in an error",
        ),
        (models(a="P " * 8, b="E " * 8), "a", "Run again before deciding"),
        (pd.concat([run("P"), run("F", model="b", suite="x")]), "a", "1 case to look at: 2 agents"),
        (run("F P"), run("P F"), "Fix the regressions first: 1 of 2 cases regressed"),
        (run("PFF " * 8), run("PPP " * 8), "Fix the regressions first"),
        (run("P F"), run("P F"), "No regressions: 2 cases against the baseline (2 same), though 1 did not"),
        (run("P E"), run("P P"), "Run again before deciding"),
        (run("P"), run("P", suite="x"), "The baseline does not cover this run"),
    ],
)
def test_it_opens_with_the_decision(comment, results, baseline, opening):
    assert comment(results, baseline).replace("**", "").startswith(opening)


def test_the_page_states_its_facts_and_sets_replies_side_by_side(page):
    results = models(a="PP FF PE", b="PP PP PP").assign(cached=[True] + [False] * 11)
    soup = page(results)
    facts = {label.text: label.find_next("dd").text for label in soup("dt")}
    assert (facts["Models"], facts["Repeats"]) == ("a, b", "2")
    assert facts["Date"].startswith("2026-09-21 14:13 UTC")
    assert facts["Responses"].startswith("1 of 12 attempts cached")
    assert "≥ $0.05" in soup.text
    assert len(soup("svg")) == 5
    failed, errored = soup("article")
    assert list(failed.select_one(".old").stripped_strings) == [
        "Recorded", "read_file", "You have 30 days.", "b", "passed", "read_file", "30 days.",
    ]  # fmt: skip
    assert list(failed.section.stripped_strings) == [
        "a", "failed on every repeat", "tool read_file was not called", "no tool calls", "No idea.",
    ]  # fmt: skip
    assert "error on repeat 2 of 2" in errored.text


def test_a_regression_comes_first_beside_the_baselines_reply(page):
    first = page(run("F F", recorded=None, recorded_tools=[]), run("F P")).article
    assert "regressed" in first.text
    assert list(first.select_one(".old").stripped_strings) == ["In the baseline run", "read_file", "30 days."]


def test_a_bare_table_is_enough(page):
    soup = page(models(a="P F", b="F F")[["suite", "case", "model", "passed"]])
    assert len(soup("section")) == 3
    assert "Caching not recorded" in soup.text


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # those are earlier tests' garbage
def test_text_stays_text_in_the_page(page):
    soup = page(pd.concat([awkward(), run("F", model="模型")]), awkward().assign(passed=True))
    assert not soup.select("script, r, [src], [href]")
    assert set(AWKWARD[:4]) <= {reply.text for reply in soup.select("section p.text")}
    assert "$5 and $10" in {label.text for label in soup.svg("text")}
    assert not set("\x00\x07\x1b") & set(soup.text)


def test_text_stays_text_in_markdown(comment):
    markdown = comment(awkward(), awkward().assign(passed=True))
    soup = BeautifulSoup(MarkdownIt().enable("table").render(markdown), "html.parser")
    assert not soup.select("script, r, a, em")
    assert set(AWKWARD[:4]) <= {code.text for code in soup("code")}
    assert AWKWARD[5] in {cell.text.replace("\u200b", "") for cell in soup("td")}
    assert "@team" not in markdown


def test_markdown_fits_a_comment(comment):
    long = {"reply": "<" * 5000, "recorded": "<" * 5000, "failures": ["&" * 5000]}
    markdown = comment(pd.concat(run("F " * 40, model=f"{n}" * 300, **long) for n in range(4)))
    assert len(markdown.encode()) < 65_536
    assert "more cases" in markdown


def test_a_large_page_cuts_texts_before_it_drops_failures(page, monkeypatch):
    results = run("F " * 50, reply="long " * 2000)
    monkeypatch.setattr(report, "_FAILURES_BYTES", 50_000)
    soup = page(results)
    assert len(soup("article")) == 50
    assert "more]" in soup.article.text
    monkeypatch.setattr(report, "_FAILURES_BYTES", 5_000)
    soup = page(results)
    assert f"only the first {len(soup('article'))} cases" in soup.text


@pytest.mark.parametrize(
    ("results", "name", "baseline", "message"),
    [
        (run("P"), "a.pdf", None, r"\.html or \.md"),
        (run(""), "a.html", None, "no results"),
        (run("P"), "a.html", "b", "unknown model 'b'"),
    ],
)
def test_refusals(tmp_path, results, name, baseline, message):
    with pytest.raises(pn.PepeError, match=message):
        pn.report(results, tmp_path / name, baseline)


@pytest.mark.slow
def test_in_a_browser_it_loads_nothing_runs_nothing_and_fits_the_paper(tmp_path):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    long = [run("PF", model=f"vendor/{'long' * 15}{n}", reply="x" * 3000) for n in range(4)]
    path = pn.report(pd.concat([awkward(), *long]), tmp_path / "a.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        tab, requests = browser.new_page(offline=True, viewport={"width": 688, "height": 1000}), []
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert tab.title().startswith("Eval report")
        tab.emulate_media(media="print")
        assert tab.evaluate("document.documentElement.scrollWidth") <= 688  # A4 less its margins
