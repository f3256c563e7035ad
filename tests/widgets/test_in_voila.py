"""The dashboard, as `pepe-nb dashboard` serves it."""

import json
from contextlib import suppress

import pytest
from playwright.sync_api import Error, expect
from support.browser import chromium, local_page, serving, wait_for
from support.model_server import prompt_of, say

import pepe_nb as pn

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]  # a server and two kernels start
expect.set_options(timeout=90_000)


def chat(prompt, filler=""):
    said = [{"role": "user", "content": prompt}, {"role": "assistant", "content": "It is 42."}]
    return json.dumps({"messages": said}) + filler + "\n"


def test_from_an_empty_home_to_a_resumed_run_and_a_lost_server(tmp_path, server):
    (tmp_path / "support").mkdir()
    (tmp_path / "log.jsonl").write_text(
        chat("quick", " " * 3_000_000) + chat("slow")
    )  # it goes in two pieces
    (tmp_path / "mine.py").write_text(
        f"import pepe_nb as pn\nagent = pn.Agent('a', model=pn.Model('m', base_url={server.url!r}))\n"
    )
    server.answer = lambda body: (
        say("It is 42.") if prompt_of(body) == "quick" else server.closing.wait() and None
    )
    flags = ["--home", "suport", "--agent", "mine:agent", "--allow-tools", "bash", "--tool-results", "safe"]

    with chromium() as page:
        body, refused = page.locator("body"), []
        page.on("requestfailed", lambda request: refused.append((request.url, request.failure)))
        with serving(tmp_path, "dashboard", *flags, "--no-browser") as url:
            page.goto(url)
            expect(body).to_contain_text(f"Did you mean {tmp_path / 'support'}?")
            assert {why for address, why in refused if "127.0.0.1" not in address} <= {"csp"}  # never sent
            expect(page.locator(".pn").first).to_have_css("border-radius", "10px")
            page.get_by_role("button", name="Open the demo").click()
            page.locator(".pn-row").first.wait_for()
            page.get_by_role("button", name="Leave the demo").click()
            expect(body).to_contain_text("No traces yet")
            page.get_by_label("Upload a log").set_input_files(tmp_path / "log.jsonl")
            expect(body).to_contain_text("read 2 traces from log.jsonl")
            page.get_by_label("Select the page").check()
            page.get_by_role("button", name="promote 2").click()
            expect(body).to_contain_text("2 cases added")

            page.get_by_role("tab", name="Replay").click()
            expect(page.get_by_label("Tool results")).to_have_value("safe")
            page.get_by_role("button", name="Run", exact=True).click()
            expect(body).to_contain_text("1 of 2 done")
            page.reload()
            log = tmp_path / "server.log"
            wait_for(lambda: "Kernel shutdown" in log.read_text(), log)  # or the run would go on unseen
            page.get_by_role("button", name="Open or resume it").click()
            expect(body).to_contain_text("1 of 2 passed, 1 not run")
            page.get_by_role("button", name="Resume", exact=True).click()
            expect(body).to_contain_text("Running")
            with page.expect_event("crash"), suppress(Error):
                page.goto("chrome://crash")
            wait_for(lambda: log.read_text().count("Kernel shutdown") == 2, log)
            page = local_page(page.context.browser)
            page.goto(url)
            body = page.locator("body")
            page.get_by_role("button", name="Open or resume it").click()
            server.answer = lambda body: say("It is 42.")
            page.get_by_role("button", name="Resume", exact=True).click()
            expect(body).to_contain_text("2 of 2 done · 2 passed")
        expect(page.get_by_text("The server has gone").first).to_be_visible()

    assert "does not exist" in (tmp_path / "server.log").read_text()
    assert pn.Workspace(tmp_path / "suport").run_config()["options"]["allow_tools"] == ["bash"]
