import shutil

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from support.samples import AWKWARD, awkward, check, models, run

import pepe_nb as pn
from pepe_nb.reports import report


@pytest.fixture
def page(tmp_path, monkeypatch):
    def write(results, baseline=None, charts=False, **options):
        if not charts:  # they take most of the time
            monkeypatch.setattr(report, "_charts", lambda findings: [])
        path = pn.report(results, tmp_path / "a.html", baseline, **options)
        return BeautifulSoup(path.read_bytes(), "html.parser")

    return write


@pytest.fixture
def comment(tmp_path):
    def write(results, baseline=None, **options):
        return pn.report(results, tmp_path / "a.md", baseline, **options).read_text("utf-8")

    return write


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
            "Run again before deciding: the verdict on b against a depends on 7 errors",
        ),
        (models(a="P " * 8, b="E " * 8), "a", "Run again before deciding"),
        (pd.concat([run("P"), run("F", model="b", suite="x")]), "a", "1 case to look at: 2 agents"),
        (models(a="P " * 8, b="F " * 8, c="E " * 8), "a", "Run again before deciding: the verdict on c"),
        (pd.concat([run("F " * 8), run("P " * 8, model="b", case_hash="2")]), "a", "These results can't be"),
        (run("S"), None, "Nothing was tested"),
        (run("S"), run("P"), "Nothing was tested"),
        (models(a="S", b="S"), None, "Nothing was tested"),
        (run("F P", case_hash="2", prompt="Other"), run("P P"), "Look at the new failures first: 1 of 2"),
        (run("F F"), run("F F"), "2 cases to look at"),
        (run("P D"), None, "Replay in an environment, or with more recordings, before deciding: a passed 1"),
        (run("P D"), run("P P"), "Replay in an environment"),
        (run("F " * 9, flaky=True), None, "Too many cases are flaky"),
        (run("P C C"), run("P P P"), "The run did not finish: 1 of 3 cases ran in full"),
        (models(a="F " * 9 + "C " * 3, b="P " * 8 + "C " * 4), "a", "The run did not finish: 8 of 12 cases"),
        (run("P S"), None, "Everything that ran passed"),
        (run("P F", known_failure=True), None, "No new failures"),
        (run("P"), run("P P P"), "No regressions, but 2 cases removed"),
        (run("F P"), run("P F"), "Fix the regressions first: 1 of 2 cases regressed"),
        (run("PFFF " * 8), run("PPPF " * 8), "Fix the regressions first"),
        (run("P F"), run("P F"), "No regressions: 2 cases against the baseline (2 same), though 1 did not"),
        (run("P E"), run("P P"), "Run again before deciding"),
        (run("P"), run("P", suite="x"), "The baseline does not cover this run"),
    ],
)
def test_it_opens_with_the_decision(comment, results, baseline, opening):
    assert comment(results, baseline).replace("**", "").startswith(opening)


@pytest.mark.parametrize("baseline", [None, "old", "small"])
def test_a_grid_is_ranked_against_one_baseline(comment, baseline):
    rates = {("old", "small"): 20, ("new", "small"): 62, ("old", "large"): 80, ("new", "large"): 97}
    results = pd.concat(
        run("P " * rate + "F " * (100 - rate), variant=variant, model=model)
        for (variant, model), rate in rates.items()
    )
    headline = comment(results, baseline).splitlines()[0]
    assert headline.startswith(("**Switch to new / large:", "**Switch to large / new:"))
    assert "by 77 points on 100 cases" in headline


def test_what_errors_or_diverges_on_the_candidate_would_break(comment):
    text = comment(models(a="P P P " + "F " * 30, b="E D F " + "P " * 30))
    assert "it would break 3 cases and fix 30" in text.splitlines()[0]
    assert "| support / c0 | ✓ | error | 429 rate limit |" in text
    assert "| support / c1 | ✓ | diverged | find_order(7) was never recorded |" in text
    assert "| Attempts with an error | Attempts diverged |" in text


def test_a_quick_wrong_answer_is_no_reason_to_switch(comment):
    results = models(a="P " * 12, b="F " * 12, c="P " * 12)
    results["seconds"] = results.model.map({"a": 9.0, "b": 1.0, "c": 5.0})
    assert comment(results, metric="seconds").startswith("**Switch to c")
    assert comment(results[results.model != "c"], metric="seconds").startswith(
        "**b passes fewer cases than a"
    )


def test_passing_nothing_is_not_good_enough(comment):
    assert comment(models(a="F " * 30, b="F " * 30), margin=0.2).startswith("**Neither b nor a passed a case")


def test_it_says_when_a_pass_proves_nothing(comment):
    assert "Any reply would have passed support / c0, support / c1." in comment(run("P P", checks=[]))
    assert "edited between the runs: support / c0" in comment(pd.concat([run("F"), run("P", case_hash="2")]))
    assert "⚠" not in comment(run("P P")) + comment(run("P P").drop(columns="checks"))


def test_the_page_states_its_facts_and_sets_replies_side_by_side(page):
    results = models(a="PP FF PE", b="PP PP PP").assign(cached=[True] + [False] * 11)
    soup = page(results, charts=True)
    facts = {label.text: label.find_next("dd").text for label in soup("dt")}
    assert (facts["Models"], facts["Repeats"]) == ("a, b", "2")
    assert facts["Date"].startswith("2026-09-21 14:13 UTC")
    assert facts["Responses"].startswith("1 of 12 attempts cached")
    assert "≥ $0.05" in soup.text
    assert len(soup("svg")) == 5
    failed, errored = soup("article")
    assert list(failed.select_one(".old").stripped_strings) == [
        "Recorded",
        "read_file",
        "You have 30 days.",
        "b",
        "passed",
        "read_file",
        "30 days.",
    ]
    assert list(failed.section.stripped_strings) == [
        "a",
        "failed on every repeat",
        "tool read_file was not called",
        "no tool calls",
        "No idea.",
    ]
    assert "error on repeat 2 of 2" in errored.text


def test_a_regression_comes_first_beside_the_baselines_reply(page):
    first = page(run("F F", recorded=None, recorded_tools=[]), run("F P")).article
    assert "regressed" in first.text
    assert list(first.select_one(".old").stripped_strings) == ["In the baseline run", "read_file", "30 days."]


def test_what_a_switch_breaks_comes_first_then_what_it_fixes_then_the_rest_folded(page, comment):
    results = models(a="F " * 22 + "P P", b="F F " + "P " * 20 + "F F", c="E " * 24)
    soup = page(results)
    assert "it would break 2 cases and fix 20" in soup.h1.text
    assert [heading.text for heading in soup("h2")[:2]] == [
        "Switching to b would break 2 cases",
        "Switching to b would fix 20 cases",
    ]
    assert [name.text.split()[-1] for name in soup("h3")] == [f"c{n}" for n in (22, 23, *range(2, 22), 0, 1)]
    assert soup.select_one(".marks").text.split() == ["✓", "a", "✗", "b", "error", "c"]
    rest = soup.select(".group")[-1]
    assert rest.summary.text == "2 cases tool_called: tool read_file was not called"
    assert not rest.has_attr("open")
    markdown = comment(results)
    parts = [
        "would break 2",
        "| support / c22 | ✓ | ✗ | error |",
        "would fix 20",
        "support / c21 |",
        "by reason",
    ]
    assert sorted(parts, key=markdown.index) == parts


def test_failures_of_one_kind_share_a_group(page):
    reasons = [f'reply is missing "${n}"' for n in range(3)] + [
        f"pay: sum was {n}, expected 9" for n in range(2)
    ]
    results = run("F " * 5).assign(failures=[[reason] for reason in reasons], checks=[[]] * 5)
    titles = [group.summary.text for group in page(results).select(".group")]
    assert titles == ['3 cases reply is missing "…"', "2 cases pay: an argument is not as expected"]


def test_as_good_gives_the_saving_and_takes_the_cheapest(comment):
    rivals = [
        run("P " * 200, model=name, cost=cost, seconds=0.5) for name, cost in (("b", 0.005), ("c", 0.001))
    ]
    opening = comment(pd.concat([run("P " * 200), *rivals]), margin=0.02).splitlines()[0]
    assert opening.startswith(
        "**c is as good as a:** it costs 90% less and takes 50% less time; 200 cases rule out"
    )


def test_an_interval_that_excludes_zero_is_never_called_chance(comment):
    alone = comment(models(a="P " * 10, b="F " * 5 + "P " * 5)).splitlines()[0]
    assert "to 0), which could be chance" in alone
    among = comment(models(a="P " * 10, b="F " * 6 + "P " * 4, c="F " * 6 + "P " * 4)).splitlines()[0]
    assert "chance" not in among
    assert "among 2 rivals" in among


def test_it_goes_along_any_column_and_metric(comment):
    results = pd.concat([run("P " * 8, variant="v1"), run("P " * 8, variant="v2", seconds=0.5)])
    markdown = comment(results.assign(topic=list("xy") * 8), "v1", by=["variant", "topic"], metric="seconds")
    assert markdown.startswith("**Switch to v2:** it is better than v1 by 0.5 s in mean seconds")
    assert "| Pass rate by topic | v1 | v2 |\n|---|--:|--:|\n| x | 100% | 100% |" in markdown
    assert "Repeats: 1 " in markdown


def test_it_shows_how_prompts_differ(page, comment):
    policy = "".join(f"Rule {n}.\n" for n in range(50))
    old = run("P", system_prompt=f"{policy}Refund within 30 days of the sale.")
    new = run(
        "P", system_prompt=f"{policy}Refund within <b>14 days of the sale.\n```", run_id="r2", agent_hash="y"
    )
    new_line = new.assign(system_prompt=new.system_prompt.str.removesuffix("\n```"))
    for soup in (page(new_line, old), page(pd.concat([old, new_line]))):
        assert [mark.text for mark in soup("mark")] == ["30 ", "<b>14 "]
        assert "Rule 3." not in soup.text
    rendered = BeautifulSoup(MarkdownIt().render(comment(new, old)), "html.parser")
    assert rendered.pre.text.endswith("+ Refund within <b>14 days of the sale.\n+ ```\n")
    assert "prompts differ" not in comment(new.assign(system_prompt=None), old)


def test_a_conversation_shows_each_difference_between_actions(page, comment, tmp_path):
    reason = "pay: amount was 200, expected 20\nclose was called, and the recorded run didn't call it"
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": '{"amount": 200}'}}
    transcript = [
        {"role": "user", "content": "Pay <it>"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "paid"},
        {"role": "assistant", "content": "Done."},
    ]
    checks = [check("actions", [{"name": "pay", "args": {"amount": 20}}], reason)]
    results = run("F", transcript=transcript, turns=2, failures=[reason], checks=checks)
    for name in ("a.jsonl", "a.parquet"):
        pd.testing.assert_frame_equal(pn.read_results(pn.export(results, tmp_path / name)), results)
    soup = page(results)
    assert [line.text for line in soup.select(".why")] == reason.splitlines()
    assert soup.select_one(".old pre").text == 'pay {"amount": 20}'
    said = [tuple(line.stripped_strings) for line in soup.select(".talk p")]
    assert said == [
        ("user", "Pay <it>"),
        ("call", 'pay {"amount": 200}'),
        ("result", "paid"),
        ("agent", "Done."),
    ]
    assert "; ".join(reason.splitlines()) in comment(results)
    assert "result: paid" in pn.export(results, tmp_path / "a.xml").read_text("utf-8")


def test_among_many_calls_those_that_went_wrong_stand_out(page):
    reason = "pay: amount was 200, expected 20"
    calls = [{"name": "think", "args": {"thought": "hm"}, "status": "ok"}] * 5
    calls += [{"name": "pay", "args": {"amount": 200}, "status": "ok"}]
    said = [{"role": "assistant", "content": "**<i>Paid</i>** it"}]
    soup = page(run("F", failures=[reason], calls=calls, transcript=said))
    assert [line.text for line in soup.select("section pre")] == ['pay {"amount": 200}', "also think x5"]
    assert soup.select_one(".talk strong").text == "<i>Paid</i>"


def test_a_bare_table_is_enough(page):
    soup = page(models(a="P F", b="F F")[["suite", "case", "model", "passed"]])
    assert len(soup("section")) == 3
    assert "Caching not recorded" in soup.text


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # those are earlier tests' garbage
def test_text_stays_text_in_the_page(page):
    soup = page(pd.concat([awkward(), run("F", model="模型")]), awkward().assign(passed=True), charts=True)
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
        assert tab.evaluate("document.documentElement.scrollHeight") < 12_000
        tab.set_viewport_size({"width": 390, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= 390
        size = "text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a"
        assert tab.locator("svg").first.locator("text").last.evaluate(size) >= 10
        tab.set_viewport_size({"width": 688, "height": 1000})
        tab.emulate_media(media="print")
        assert tab.evaluate("document.documentElement.scrollWidth") <= 688  # A4 less its margins


def test_a_key_in_an_old_frame_reaches_no_file(tmp_path):
    key = "sk-ant-" + "api03-" + "Zq7xT2mKp9" * 9
    before = run("P P", reply=f"Use {key}")
    after = run("F P", reply=f"Use {key}", failures=[f"said {key}"], recorded=None, recorded_tools=[])
    paths = [pn.report(after, tmp_path / name, before) for name in ("a.md", "a.html")]
    for path in [*paths, pn.export(after, tmp_path / "a.xml")]:
        assert "Zq7xT2mKp9" not in path.read_text("utf-8")
        assert "hidden" in path.read_text("utf-8")


@pytest.mark.parametrize(
    "actions", [["refund"], [{"name": "refund"}], {"$one_of": [["refund"], ["refund", "mail"]]}]
)
def test_expected_actions_are_listed_however_they_are_written(ws, comment, actions):
    prompt = "I would like my money back for the second of the two lamps that I ordered."
    ws.save_cases("s", [{"name": prompt[:60], "prompt": prompt, "expect": {"actions": actions}}])
    text = comment(ws.run("s", agent=pn.FunctionAgent(lambda prompt: "No.", tools=[]), progress=False))
    assert "Expected actions: <code>refund" in text and prompt in text
