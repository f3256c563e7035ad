"""The three widgets, driven with mouse and keyboard in a real JupyterLab."""

import json

import pytest
from playwright.sync_api import expect
from support.browser import chromium, command, jupyterlab
from support.model_server import prompt_of, say

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

AWKWARD = "Is it $5 or $10? <img src=x onerror=\"document.title='ran'\">"


@pytest.fixture
def show(ws, server, tmp_path):
    """Run a line in a notebook, and return the widget that it shows."""
    setup = (
        f"import pepe_nb as pn\nws = pn.Workspace({str(ws.home)!r})\n"
        f"model = pn.Model('m', base_url={server.url!r})"
    )
    with chromium() as page, jupyterlab(tmp_path) as lab:

        def run(line):
            lab.write("widget.ipynb", setup, line)
            lab.run(page, "widget.ipynb")
            return page.locator(".pn")

        yield run


def saved(ws, suite):
    return json.loads((ws.home / "evals" / f"{suite}.json").read_text())


def button(widget, name):
    return widget.get_by_role("button", name=name).first


def assert_fits_a_narrow_dark_window(widget):
    command(widget.page, "apputils:change-theme", theme="JupyterLab Dark")
    widget.page.set_viewport_size({"width": 560, "height": 1400})
    expect(widget).to_have_css("color", "rgb(255, 255, 255)")
    expect(widget).to_have_css("background-color", "rgb(17, 17, 17)")
    widget.page.wait_for_function(
        "box => box.clientWidth < 560 && box.scrollWidth <= box.clientWidth", arg=widget.element_handle()
    )


def test_trace_browser(ws, add, show):
    add("Write to ana@example.com")
    add("Where is my parcel?")
    trace = add(AWKWARD)
    browser = show("pn.TraceBrowser(ws)")
    button(browser, "promote").click()
    expect(browser).to_contain_text("In suite “recorded”, asserting: calls read_file")
    assert [case["from_trace"] for case in saved(ws, "recorded")] == [trace]
    button(browser, "▸").click()
    expect(browser.locator(".pn-steps")).to_contain_text(AWKWARD)
    expect(browser.locator("img, mjx-container")).to_have_count(0)

    browser.get_by_label("Into suite").select_option(label="New suite…")
    browser.get_by_placeholder("Name of the new suite").fill("mail")
    browser.get_by_placeholder("Search").press_sequentially("write to")
    expect(browser.locator(".pn-row")).to_have_count(1)
    button(browser, "▸").focus()
    browser.page.keyboard.press("Tab")
    expect(button(browser, "promote")).to_be_focused()
    expect(button(browser, "promote")).to_have_css("outline-style", "solid")
    browser.page.keyboard.press("Space")
    expect(browser).to_contain_text("holds an e-mail address")
    assert not (ws.home / "evals" / "mail.json").exists()
    browser.page.keyboard.press("Enter")
    expect(browser).to_contain_text("In suite “mail”")
    expect(browser.get_by_label("Into suite")).to_have_value("mail")

    browser.get_by_placeholder("Search").fill("")
    expect(browser.locator(".pn-row")).to_have_count(3)
    browser.get_by_label("Select the page").check()
    button(browser, "promote 3").click()
    expect(browser).to_contain_text("2 cases added")
    assert len(saved(ws, "mail")) == 3
    assert_fits_a_narrow_dark_window(browser)


def test_suite_editor(ws, add, server, show):
    server.answer = lambda body: say("It is $29.")
    ws.save_cases("support", [{"prompt": "Price?"}, {"prompt": "Other?"}])
    editor = show("pn.SuiteEditor(ws, 'support', models=model)")
    button(editor, "▸").click()
    editor.get_by_label("must match").press_sequentially("(")
    expect(editor).to_contain_text("invalid regex")
    editor.get_by_label("must match").fill(r"\d+")
    button(editor, "Try this case").click()
    expect(editor).to_contain_text("It is $29.")
    editor.get_by_label("Suite", exact=True).select_option(label="smoke")
    expect(editor).to_contain_text("Save or discard them first")
    expect(editor.get_by_label("Suite", exact=True)).to_have_value("support")
    button(editor, "Save").click()
    expect(editor).to_contain_text("Saved")
    button(editor, "↓").click()
    expect(editor).to_contain_text("to place 2")
    assert saved(ws, "support")[1] == {"prompt": "Price?", "expect": {"matches": r"\d+"}}
    assert_fits_a_narrow_dark_window(editor)


def test_run_panel(ws, server, show):
    server.answer = lambda body: say("Yes.") if prompt_of(body) != "hang" else server.closing.wait() and None
    cases = [{"prompt": "quick", "expect": {"contains": ["yes", "no"]}}, {"prompt": "hang"}]
    ws.save_cases("support", cases)
    panel = show("pn.RunPanel(ws, models=model)")
    expect(panel).to_contain_text("at least 2 model calls")
    button(panel, "Run").click()
    button(panel, "✗").click()
    expect(panel).to_contain_text('reply is missing "no"')
    button(panel, "Stop").click()
    expect(panel).to_contain_text("1 of 2 results are cancelled")
    assert list(ws.results().status) == ["failed", "cancelled"]
    button(panel, "Accept the new behaviour").click()
    expect(panel).to_contain_text("It counts from the next run")
    assert saved(ws, "support")[0]["expect"] == {"contains": ["yes"]}
    assert_fits_a_narrow_dark_window(panel)
