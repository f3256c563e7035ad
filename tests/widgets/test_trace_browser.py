import json
import sqlite3
from contextlib import closing

import pytest
from support.widgets import (
    buttons,
    field,
    fill,
    is_enabled,
    live_widgets,
    open_row,
    part,
    press,
    row,
    rows,
    seen,
    text,
    value_of,
)

import pepe_nb as pn
from pepe_nb.traces.step import Step


def prompts(ws, suite="recorded"):
    return list(ws.cases(suite).prompt)


def reader(browser):
    return part(browser, "[data-reading]")


def has_suite(ws, suite="recorded"):
    return (ws.home / "evals" / f"{suite}.json").exists()


def test_one_click_writes_the_case_that_promote_does(ws, add):
    trace = add("What does Pro cost?")
    browser = pn.TraceBrowser(ws)
    before = seen(browser)
    press(before, "promote")
    press(before, "promote")
    assert "In suite “recorded”, asserting: calls read_file" in text(row(browser, "Pro cost"))
    assert not is_enabled(browser, "promoted")
    assert browser.promoted[["suite", "from_trace"]].values.tolist() == [["recorded", trace]]
    ws.promote(trace, "other")
    assert (ws.home / "evals/recorded.json").read_bytes() == (ws.home / "evals/other.json").read_bytes()
    assert "In suite “other”" in text(pn.TraceBrowser(ws))


def test_a_click_asserts_the_actions_and_a_kind_can_be_corrected(ws, add_refund, saved):
    whole = add_refund(7)
    browser = pn.TraceBrowser(ws)
    assert [call.code.text for call in reader(browser).tag.select(".pn-action")] == ["refund"]
    press(browser, "promote")
    assert "Left free as lookups" in text(rows(browser)[0])
    [case] = saved("recorded")
    assert (case["from_trace"], case["later_prompts"]) == (whole, ["Yes, please."])
    assert case["expect"] == {
        "actions": [{"name": "refund", "args": {"order": 7, "amount": 20}}],
        "asked_first": ["refund"],
    }

    press(browser, "Turns")
    press(row(browser, "came broken"), "promote")  # it took none, and must take none
    assert saved("recorded")[1]["expect"]["actions"] == []
    press(browser, "Tools")
    press(part(browser, "[data-id=get_order]"), "action")
    assert set(ws.tools().kind) == {"action"}
    press(browser, "Conversations")
    assert len(reader(browser).tag.select(".pn-action")) == 2


def test_a_click_that_waited_acts_on_the_row_that_was_shown(ws, add):
    for number in range(4):
        add(f"order {number}")
    browser = pn.TraceBrowser(ws, page_size=2)
    before = seen(browser)
    press(before, "Next")
    press(row(before, "order 3"), "promote")
    assert prompts(ws) == ["order 3"] and "“order 3”: in suite “recorded”" in text(browser)


def test_undo_takes_its_own_case_and_leaves_no_empty_file(ws, add):
    add("first"), add("second")
    browser = pn.TraceBrowser(ws)
    for prompt in ("first", "second"):
        press(row(browser, prompt), "promote")
    fill(browser, "Into suite", "")
    fill(browser, "Name of the new suite", "other")
    press(row(browser, "first"), "promote")
    fill(browser, "Into suite", "recorded")
    before = row(browser, "first")
    assert len(buttons(before, "Undo")) == len(buttons(before, "Take it out of “other”")) == 1
    press(before, "Undo")
    press(before, "Undo")
    assert (prompts(ws), prompts(ws, "other")) == (["second"], ["first"])
    assert list(browser.promoted.prompt) == ["second", "first"]
    press(row(pn.TraceBrowser(ws), "second"), "Undo")  # as after running the cell again
    assert not has_suite(ws)


def test_undo_keeps_a_case_that_was_edited_since(ws, add):
    add("first")
    browser = pn.TraceBrowser(ws)
    press(browser, "promote")
    ws.save_cases("recorded", ws.cases("recorded").assign(name="mine"))
    press(browser, "Undo")
    assert list(ws.cases("recorded").name) == list(browser.promoted.name) == ["mine"]
    assert "Not undone" in text(row(browser, "first"))


def test_a_failed_turn_has_a_disabled_button_that_says_why(ws, add):
    add("broken", error="HTTP 500")
    browser = pn.TraceBrowser(ws)
    assert not is_enabled(browser, "promote") and "HTTP 500" in text(row(browser, "broken"))
    assert "expect=" not in text(browser)


def test_a_bad_conversation_becomes_a_test_of_what_should_have_happened(ws, add_refund, saved):
    add_refund(7, amount=200)
    browser = pn.TraceBrowser(ws)
    press(browser, "Bad")
    assert not is_enabled(browser, "promote")
    press(browser, "write what should have happened")
    press(browser, "Save this case")
    assert "Correct the actions" in text(browser)
    fill(browser, "The reply must say", "refunded")
    press(browser, "Save this case")
    assert "would not catch what went wrong" in text(browser) and not has_suite(ws)
    label = next(tag["aria-label"] for tag in seen(browser).tag("textarea") if tag["name"] == "should")
    fill(browser, label, value_of(browser, label).replace("200", "20"))
    fill(browser, "Known failure", True)
    assert "fails this case, as it should" in text(browser)
    press(browser, "Save this case")
    [case] = saved("recorded")
    assert case["expect"]["actions"][0]["args"]["amount"] == 20 and case["known_failure"]


def test_a_broken_suite_is_named_until_it_is_mended(ws, add, write):
    add("Hello", steps=[])
    path = write("[{,", "recorded.json")
    browser = pn.TraceBrowser(ws)
    assert "look unpromoted" in text(browser)
    press(browser, "promote")
    assert "line 1" in text(row(browser, "Hello")) and path.read_text() == "[{,"
    path.unlink()
    press(browser, "promote")
    assert "gives the facts “29”" in text(row(browser, "Hello")) and "line 1" not in text(browser)


def test_a_new_suite_needs_a_good_name(ws, add):
    add("Hello")
    browser = pn.TraceBrowser(ws)
    fill(browser, "Into suite", "")
    for name, words in (("", "Type a name"), ("../out", "can't be a suite name"), ("billing ", "In suite")):
        fill(browser, "Name of the new suite", name)
        press(browser, "promote")
        assert words in text(row(browser, "Hello"))
    assert prompts(ws, "billing") == ["Hello"] and value_of(browser, "Into suite") == "billing"


def test_only_a_separate_choice_writes_personal_data(ws, add):
    add("Write to ana@mail.org")
    browser = pn.TraceBrowser(ws)
    for answer in ("Cancel", "Redact and promote", "promote anyway"):
        press(browser, "promote")
        press(browser, "promote")
        assert "an e-mail address" in text(browser) and not has_suite(ws)
        press(browser, answer)
        if answer.startswith("Redact"):
            assert "ana@" not in (ws.home / "evals/recorded.json").read_text()
            press(browser, "Undo")
    add("Write to bo@mail.org"), add("Call +1 415 555 2671")
    press(browser, "Refresh")
    press(row(browser, "Call"), "promote")
    press(row(browser, "bo@"), "promote")  # the suite holds that kind already
    assert prompts(ws) == ["Write to ana@mail.org", "Write to bo@mail.org"]
    assert "the case holds an e-mail address" in text(row(browser, "bo@"))


def test_agreeing_to_one_kind_of_data_is_no_agreement_to_another(ws, add):
    add("Write to ana@mail.org")
    browser = pn.TraceBrowser(ws)
    press(browser, "Edit the case first")
    press(browser, "promote")
    before = seen(browser)
    fill(browser, "Name", "call +1 415 555 2671")
    press(before, "promote anyway")
    assert not has_suite(ws) and "phone" in text(part(browser, ".pn-under"))


def test_several_are_promoted_and_undone_together(ws, add):
    for prompt in ("one", "mail ana@mail.org", "three", "four"):
        add(prompt)
    add("failed", error="no")
    browser = pn.TraceBrowser(ws, page_size=3)
    press(browser, "Next")
    fill(browser, "Select the page", True)
    press(browser, "Previous")
    fill(browser, "Select the page", True)
    fill(row(browser, "failed"), "Select", False)
    assert sorted(browser.selected.prompt) == ["four", "mail ana@mail.org", "one", "three"]
    before = seen(browser)
    press(before, "promote 4")
    press(before, "promote 4")
    press(browser, "promote 1")
    assert sorted(prompts(ws)) == ["four", "one", "three"]
    assert "an e-mail address" in text(browser)  # though its row is on another page
    press(browser, "promote 1 anyway")
    assert len(prompts(ws)) == 4 and browser.selected.empty
    press(browser, "Undo")
    assert not has_suite(ws)


def test_the_form_previews_exactly_what_it_writes(ws, add, saved):
    add("Price?", steps=[Step("tool", "list_dir", "prices.md"), Step("tool", "read_file", "Pro: $29")])
    browser = pn.TraceBrowser(ws)
    press(browser, "Edit the case first")
    fill(browser, "Name", "price")
    fill(browser, "list_dir", False)
    fill(browser, "The reply must say", "euros")
    assert 'reply is missing "euros"' in text(browser)
    fill(browser, "The reply must say", buttons(browser, "29")[-1]["data-adds"])
    shown = json.loads(part(browser, ".pn-json").tag.text)
    press(browser, "Save this case")
    assert saved("recorded") == [shown]
    assert (shown["name"], shown["expect"]["tool_called"]) == ("price", ["read_file"])


def test_every_row_keeps_its_edits(ws, add):
    add("first"), add("second"), add("third")
    browser = pn.TraceBrowser(ws)
    for prompt in ("first", "second"):
        open_row(browser, prompt)
        press(browser, "Edit the case first")
        fill(browser, "Name", f"my {prompt}")
    open_row(browser, "third")
    assert "case edited" in text(row(browser, "first"))
    fill(browser, "Select the page", True)
    press(browser, "promote 3")
    assert sorted(ws.cases("recorded").name) == ["my first", "my second", "third"]


def test_a_clipped_prompt_can_be_typed_in(ws, add):
    add("The start", prompt_clipped=True)
    browser = pn.TraceBrowser(ws)
    assert not is_enabled(browser, "promote")
    press(browser, "Edit the case first")
    fill(browser, "Whole prompt", "The start, and the rest")
    press(browser, "Save this case")
    assert prompts(ws) == ["The start, and the rest"]


def test_labels_notes_and_progress(ws, add_refund):
    first, second = add_refund(1), add_refund(2)
    browser = pn.TraceBrowser(ws)
    fill(browser, "Note", "Refunded twice")
    fill(browser, "Tags", "money, ,slow ")
    press(browser, "Bad")
    press(browser, "The row below")
    press(browser, "Good")
    labels = ws.labels().set_index("id")
    assert labels.loc[second, ["label", "note", "tags"]].tolist() == [
        "bad",
        "Refunded twice",
        ["money", "slow"],
    ]
    assert labels.label[first] == "good" and "2 of 2 labelled · 1 good · 1 bad" in text(browser)
    press(browser, "Clear the label")
    assert "1 of 2 labelled" in text(browser)


def test_labelling_or_promoting_skips_no_row(ws, add):
    for number in range(4):
        add(f"q{number}")
    for label, value, button in (("Label", "none", "Good"), ("Not yet promoted", True, "promote")):
        browser = pn.TraceBrowser(ws, page_size=2)
        fill(browser, label, value)
        press(browser, button)
        press(browser, "The row below")
        press(browser, "The row below")
        assert [text(part(line, ".pn-title")) for line in rows(browser)] == ["q1", "q0"]
        press(browser, "Refresh")
        assert list(browser.traces.prompt) == ["q2", "q1", "q0"]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ({"Search": "größe"}, ["Größe"]),
        ({"Search": "disk ful"}, ["plain"]),
        ({"Search": "%"}, []),
        ({"Search": "0123abcd"}, ["failed"]),
        ({"Label": "bad"}, ["plain"]),
        ({"Flag": "tool_error"}, ["plain"]),
        ({"Meta field": "topic", "Meta value": "sizes"}, ["Größe"]),
        ({"Agent": "sales"}, ["Größe"]),
        ({"Source": "eval"}, ["replay"]),
        ({"Tool": "bash"}, ["plain"]),
        ({"Outcome": "error"}, ["failed"]),
        ({"From": "2026-03-02"}, []),
        ({"Eval replays": True}, ["replay", "failed", "plain", "Größe"]),
    ],
)
def test_filters(ws, add, typed, expected):
    add("Größe", agent="sales", meta={"topic": "sizes"})
    ws.label(
        add("plain", source="web", steps=[Step("tool", "bash", "the disk is full", status="error")]), "bad"
    )
    add("failed", error="no", id="0123abcd4567")
    add("replay", source="eval")
    browser = pn.TraceBrowser(ws)
    for label, value in typed.items():
        fill(browser, label, value)
    assert list(browser.traces.prompt) == expected and len(rows(browser)) == len(expected)
    if not expected:
        press(browser, "Clear the filters")
        assert len(rows(browser)) == 3


@pytest.mark.parametrize("asked", [["Count them"], ["Next", "Next"]])
def test_in_a_large_home_a_common_word_is_counted_only_when_needed(ws, add, monkeypatch, asked):
    monkeypatch.setattr("pepe_nb.widgets.finding._MANY_TRACES", 5)
    monkeypatch.setattr("pepe_nb.workspace.workbench_listing._FIRST_MATCHES", 6)
    ids = [add(f"parcel {n}") for n in range(9)]
    ws.label([ids[0], ids[-1]], "bad")
    browser = pn.TraceBrowser(ws, page_size=2)
    for words, found in (("parcel 3", "1 conversation "), ("parc", "Nothing matches"), ("parc*", "6+ conv")):
        fill(browser, "Search", words)
        assert found in text(browser)
    fill(browser, "Search", "parcel")
    assert "6+ conversations" in text(browser) and "1 of the first 6 labelled" in text(browser)
    assert len(browser.traces) == 9
    for name in asked:
        press(browser, name)
    assert "9 conversations" in text(browser) and "2 of 9 labelled" in text(browser)
    assert is_enabled(browser, "Next")


def test_a_suggested_failure_is_explained_without_python(ws, add_refund):
    ws.label(add_refund(7), "bad")
    browser = pn.TraceBrowser(ws)
    press(browser, "Suggested")
    assert "only failures" in text(browser) and "=" not in text(rows(browser)[0])
    assert "order-7" in text(part(browser, ".pn-about"))


def test_the_reader_marks_hits_and_can_reach_everything(ws):
    huge = Step("tool", "list_all", json.dumps(["x" * 600_000, "the very end"]))
    turns = [pn.Trace(prompt=f"question {number}", session="long") for number in range(1, 131)]
    ws._home.traces.add([*turns, pn.Trace(prompt="the last question", session="long", steps=[huge])])
    browser = pn.TraceBrowser(ws)
    press(browser, "Turns")
    fill(browser, "Search", "last")
    assert [mark.text for mark in reader(browser).tag("mark")] == ["last"]
    assert "100 of its 131 turns" in text(reader(browser)) and "very end" not in text(reader(browser))
    press(browser, "Show all of it")
    assert all(words in browser._reading for words in ("question 1<", "the very end"))


def test_a_frame_keeps_its_rows_and_order(ws, add):
    for prompt in "abc":
        add(prompt)
    for frame in (ws.traces(), ws.conversations()):
        assert list(pn.TraceBrowser(ws, frame.sort_values("prompt").head(2)).traces.prompt) == ["a", "b"]
    assert "No traces in this frame" in text(pn.TraceBrowser(ws, frame.head(0)))
    with pytest.raises(pn.PepeError, match="Pass their workspace"):
        pn.TraceBrowser(frame)
    with pytest.raises(pn.PepeError, match="id column"):
        pn.TraceBrowser(ws, frame[["prompt"]])


def test_a_coverage_row_lists_its_turns_and_a_suggestion_closes_the_gap(ws, add):
    ws.promote(add("What does Pro cost?"))
    add("Where is my parcel?", steps=[Step("tool", "find_order", "shipped")])
    browser = pn.TraceBrowser(ws)
    press(browser, "Coverage")
    assert "50% of traffic is in a group that has a case" in text(browser)
    press(browser, "find_order")
    assert list(browser.traces.prompt) == ["Where is my parcel?"] and "tools are: find_order" in text(browser)
    press(browser, "Clear the filters")
    press(browser, "Suggested")
    assert ws.suggest().why[0] in text(row(browser, "parcel")) and len(rows(browser)) == 1
    press(browser, "promote")
    press(browser, "Coverage")
    fill(browser, "Count", "conversation")
    assert "100% of traffic" in text(browser)


def test_a_pattern_lists_its_conversations_with_their_flags(ws, add):
    failing = [Step("tool", "pay", "Error: no funds", status="error")]
    bad = [add(f"pay {number}", steps=failing) for number in range(8)]
    browser = pn.TraceBrowser(ws)
    press(browser, "Patterns")
    assert "No patterns yet" in text(browser)
    ws.label(bad, "bad")
    ws.label([add(f"price {number}") for number in range(8)], "good")
    press(browser, "Refresh")
    press(browser, next(words for words in ws.patterns().pattern if "pay" in words))
    assert set(browser.traces.id) == set(bad)
    assert "⚑ tool error" in text(rows(browser)[0]) and "no funds" in text(part(browser, ".pn-evidence"))


def test_with_too_few_conversations_no_topics_are_made_up(ws, add):
    add("Hello, what does Pro cost?")
    browser = pn.TraceBrowser(ws)
    press(browser, "Topics")
    press(browser, "Find the topics")
    assert "too few conversations" in text(browser) and "ws." not in text(browser)


def test_a_topic_is_renamed_and_merged_and_other_changes_are_listed(ws, month):
    browser = pn.TraceBrowser(ws)
    press(browser, "Topics")
    fill(browser, "Changes since", "2026-02-20")
    press(browser, "ship failed")
    assert set(browser.traces.id) == set(ws.traces(tool="ship", flag="tool_error").id)
    press(browser, "Topics")
    fill(browser, "Changes since", "2020-01-01")
    assert "No changes are shown" in text(browser) and "growing" not in text(browser)
    fill(browser, "Compare", "release")
    assert "Release 2, compared with release 1" in text(browser) and "growing" in text(browser)
    first, second = ws.topics().head(2).itertuples()
    press(browser, first.name)
    fill(browser, "Name of the topic", "mine")
    press(browser, "Rename")
    assert ws.topics().name[0] == "mine" and "Topic: mine" in text(browser)
    fill(browser, "Topic to merge into", str(second.topic))
    press(browser, "Merge into it")
    assert len(browser.traces) == first.conversations + second.conversations == ws.topics().conversations[0]


def test_an_empty_home_says_what_to_do_and_stays_empty(ws, add):
    browser = pn.TraceBrowser(ws)
    assert "ws.import_traces" in text(browser) and not ws.home.exists()
    assert browser.selected.empty and browser.promoted.empty
    add("new")
    press(browser, "Refresh")
    assert len(rows(browser)) == 1


def test_the_start_of_a_conversations_id_finds_it(ws, add):
    add("other")
    start = ws.trace(add("wanted")).conversation[:11]
    fill(browser := pn.TraceBrowser(ws), "Search", start)
    assert list(browser.traces.prompt) == ["wanted"]


def test_text_stays_text(ws, add):
    bad = "'\"></textarea><img src=x onerror=alert(1)>"
    add(bad, id=bad, agent=bad, reply=bad, steps=[Step("tool", bad, bad)], meta={bad: bad})
    browser = pn.TraceBrowser(ws)
    fill(browser, "Note", bad)
    press(browser, "Edit the case first")
    fill(browser, "The reply must say", bad)
    pages = [str(seen(browser).tag)]
    assert value_of(browser, "The reply must say") == field(browser, "Note")["value"] == bad
    press(browser, "Save this case")
    pages += [str(seen(browser).tag), browser._repr_mimebundle_()[0]["text/html"]]
    press(browser, "Tools")
    assert all("<img" not in page and "&lt;img" in page for page in [*pages, str(seen(browser).tag)])


def test_one_unreadable_trace_hides_no_other_and_makes_no_case(ws, add):
    add("broken"), add("fine")
    with closing(sqlite3.connect(ws.home / "pepe_nb/store.db")) as db, db:
        db.execute("UPDATE contents SET data = '{' WHERE prompt = 'broken'")
    browser = pn.TraceBrowser(ws)
    assert not is_enabled(row(browser, "can't be read"), "promote")
    fill(browser, "Select the page", True)
    press(browser, "promote 2")
    assert prompts(ws) == ["fine"]


def test_ticked_runs_are_learnt_as_one_case_that_the_bad_one_fails(ws, add_refund, saved):
    good = [add_refund(7, session="a"), add_refund(7, amount=19, session="b")]
    ws.label(bad := add_refund(7, amount=200, session="c"), "bad")
    browser = pn.TraceBrowser(ws)
    fill(browser, "Select the page", True)
    before = seen(browser)
    press(before, "Learn one case")
    assert "refund.amount" in text(part(browser, ".pn-list-head")) and browser.selected.empty
    press(before, "Learn one case")
    [case] = saved("recorded")
    assert set(case["learnt_from"]) == set(good) and len(browser.promoted) == 1
    assert list(ws.score([*good, bad], case["expect"]).passed) == [True, True, False]
    assert ["learnt from 2 runs" in text(each) for each in rows(browser)] == [False, True, True]
    press(rows(browser)[1], "Undo")
    assert not has_suite(ws)


def test_of_two_cases_from_the_same_runs_undo_takes_the_one_that_it_stands_by(ws, add_refund, saved):
    add_refund(7, session="a"), add_refund(7, amount=19, session="b")
    browser = pn.TraceBrowser(ws)
    for kind in ("lookup", "action"):
        press(part(browser, "[aria-label='The kind of get_order']"), kind)
        fill(browser, "Select the page", True)
        press(browser, "Learn one case")
    first, _ = saved("recorded")
    press(rows(browser)[0], "Undo", 1)
    assert saved("recorded") == [first]


def test_learning_says_why_it_refuses_and_holds_personal_data_back(ws, add):
    first, second = add("Price? Tell ana@mail.org"), add("Price? Tell ana@mail.org")
    ws.label(first, "bad")
    browser = pn.TraceBrowser(ws)
    fill(browser, "Select the page", True)
    press(browser, "Learn one case")
    assert "can't be told apart" in text(browser) and "expect=" not in text(browser)
    ws.label([first, second], "good")
    press(browser, "Learn one case")
    assert "an e-mail address" in text(browser) and not has_suite(ws)
    press(browser, "Redact and learn")
    assert "ana@" not in (ws.home / "evals/recorded.json").read_text()


def test_deleting_asks_first_and_names_the_cases(ws, add):
    ws.promote(add("My secret plan"), "support", name="the plan")
    add("another"), add("a third")
    browser = pn.TraceBrowser(ws)
    open_row(browser, "secret")
    press(browser, "Delete this conversation")
    asked = text(part(browser, ".pn-confirm"))
    assert all(words in asked for words in ("1 turn", "'the plan'", "'support'")) and len(ws.traces()) == 3
    press(browser, "Keep them")
    assert not buttons(browser, "Delete for good")
    for prompt in ("secret", "another"):
        fill(row(browser, prompt), "Select", True)
    press(browser, "Delete…")
    before = seen(browser)
    press(before, "Delete for good")
    assert "Deleted 2 turns" in text(browser) and browser.selected.empty
    press(before, "Delete for good")
    assert list(ws.traces().prompt) == ["a third"] and "secret" not in browser._page + browser._reading


def test_the_forms_carry_the_end_state_and_any_other_check(ws, add, add_refund, saved):
    add_refund(7)
    ws.label(add("What does Team cost?"), "bad")
    browser = pn.TraceBrowser(ws)
    press(browser, "write what should have happened")
    fill(browser, "Other checks", '{"facts": ["Team", ["$99", "ninety-nine"]]}')
    press(browser, "Save this case")
    open_row(browser, "Order 7")
    press(browser, "Edit the case first")
    fill(browser, "Assert the end state", True)
    press(browser, "Save this case")
    failure, refund = (case["expect"] for case in saved("recorded"))
    assert failure == {"facts": ["Team", ["$99", "ninety-nine"]]}
    assert refund["state"] == "recorded" and "actions" not in refund


def test_each_call_of_a_tool_that_reads_and_writes_shows_its_own_kind(ws, add):
    calls = [Step("tool", "sql", "ok", {"query": query}) for query in ("SELECT 1", "DELETE FROM orders")]
    add("reads", steps=calls[:1]), add("both", steps=calls)
    browser = pn.TraceBrowser(ws)
    assert [each.text for each in reader(browser).tag.select(".pn-kind")] == ["lookup", "action"]
    assert [bool(each.tag.select("[title='An action']")) for each in rows(browser)] == [True, False]


def test_retrieved_passages_are_read_as_such(ws, tmp_path):
    record = {"question": "Where?", "answer": "In Seville.", "contexts": ["It was in Seville.", "In 1958."]}
    (tmp_path / "log.jsonl").write_text(json.dumps(record))
    ws.import_traces(tmp_path / "log.jsonl")
    shown = reader(pn.TraceBrowser(ws))
    assert "retrieved passages" in text(shown) and "provider" not in text(shown)
    assert [each.text for each in shown.tag.select(".pn-result")] == record["contexts"]


def test_closing_frees_it(ws, add):
    add("q")
    at_first = live_widgets()
    pn.TraceBrowser(ws).close()
    assert live_widgets() == at_first


def test_every_trace_of_a_pepe_home_opens(pepe):
    browser = pn.TraceBrowser(pepe, page_size=50)
    press(browser, "Turns")
    lines = rows(browser)
    assert len(lines) > 20
    for line, key in zip(lines, browser.traces.id, strict=True):
        browser._handle({"do": "edit", "with": {"id": line.tag["data-id"], "start": 0}})
        assert f'data-turn="{key}"' in browser._page and key in browser._reading
