import html
import json
import re
import sys
from pathlib import Path

import httpx
import pytest
from support.browser import LAB_FLAGS, chromium, command, serving, wait_for

import pepe_nb as pn
from pepe_nb.demo import launch


def test_copying_never_overwrites_an_edit(tmp_path):
    folder = tmp_path / "my notebooks"
    assert launch.copy_notebooks(folder) == []
    (folder / "01_quickstart.ipynb").write_text("mine")
    (folder / "dashboard.ipynb").unlink()
    assert launch.copy_notebooks(folder) == ["01_quickstart.ipynb"]
    assert (folder / "01_quickstart.ipynb").read_text() == "mine"
    assert (folder / "dashboard.ipynb").read_bytes() == (launch.NOTEBOOKS / "dashboard.ipynb").read_bytes()


def test_a_folder_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(pn.PepeError, match="pepe-nb lab FOLDER"):
        launch.copy_notebooks(tmp_path / "file" / "notebooks")


def test_a_missing_extra_is_named_before_anything_is_copied(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyterlab.labapp", None)
    with pytest.raises(pn.PepeError, match="'lab' extra"):
        launch.lab(tmp_path / "notebooks", [])
    assert not (tmp_path / "notebooks").exists()


@pytest.mark.slow
def test_lab_opens_the_quickstart_and_a_click_promotes(tmp_path):
    with chromium() as page, serving(tmp_path, "lab", *LAB_FLAGS) as url:
        page.goto(url)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        assert page.evaluate("jupyterapp.shell.currentWidget.context.path") == "01_quickstart.ipynb"
        command(page, "notebook:run-all-cells")
        row = page.locator(".pn-row", has_text="How big is the student discount?")
        row.get_by_role("button", name="promote").click()
        row.get_by_role("button", name="Undo").wait_for()

    (suite,) = tmp_path.glob("pepe_nb-demo-*/evals/recorded.json")
    (case,) = (case for case in json.loads(suite.read_bytes()) if "student" in case["prompt"])
    assert case["expect"] == {"tool_called": ["read_file"]}
    assert (tmp_path / "pepe-nb-notebooks" / "04_catch_regressions.ipynb").exists()


@pytest.mark.slow
def test_the_dashboard_needs_its_token_and_promotes_into_the_home(tmp_path):
    ws = pn.demo_workspace(path=tmp_path / "my home")
    opened = tmp_path / "opened"
    browser = tmp_path / "browser"  # stands in for the desktop's, and notes what it was asked to open
    browser.write_text(f'#!/bin/sh\necho "$1" > "{opened}"\n')
    browser.chmod(0o700)

    with chromium() as page, serving(tmp_path, "dashboard", "--home", ws.home, BROWSER=str(browser)) as url:
        for address in (url.partition("?")[0], f"{url}0"):
            refused = httpx.get(address, trust_env=False)
            assert (refused.status_code, refused.headers["location"][:6]) == (302, "/login")

        target = wait_for(lambda: opened.exists() and opened.read_text().strip(), tmp_path / "server.log")
        redirect = Path(httpx.URL(target).path).read_text("utf-8")
        page.goto(html.unescape(re.search(r'url=([^"]+)"', redirect)[1]))
        row = page.locator(".pn-row", has_text="Quanto custa o plano Pro?")
        row.get_by_role("button", name="promote").click()
        row.get_by_role("button", name="Undo").wait_for()
        assert ws.cases("recorded").prompt.tolist() == ["Quanto custa o plano Pro?"]

        page.get_by_role("tab", name="Replay").click()
        page.get_by_role("checkbox", name="support").uncheck()
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_text("1 of 1 done · 1 passed").wait_for()
