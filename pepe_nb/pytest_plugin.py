"""Runs eval cases as pytest tests, when asked to.

pytest loads this module in every run, so it only declares options until `--pepe-suite` is given.
"""

import pytest

from pepe_nb import limits


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("pepe_nb", "eval suites as tests (pepe_nb)").addoption
    add("--pepe-suite", action="append", metavar="A,B", help="Add a test for each case of these suites.")
    add("--pepe-meta", action="append", metavar="KEY=VALUE", help="Only cases whose field has this value.")
    add("--pepe-home", metavar="FOLDER", help="The home; by default $PEPE_HOME, else ~/.pepe.")
    add("--pepe-models", action="append", metavar="A,B", help="Test each case on each of these models.")
    add("--pepe-agent", metavar="NAME", help="Who answers: an agent's name, or module:name.")
    add("--pepe-agents", action="append", metavar="NAME=AGENT", help="Test each case on each variant.")
    add("--pepe-user", metavar="MODEL", help="Plays the customer in conversation cases.")
    add("--pepe-confirm", type=int, default=0, metavar="N", help="Try failures again; a few may be flaky.")
    add("--pepe-server", metavar="URL", help="Use a running Pepe, with any token from $PEPE_TOKEN.")
    add("--pepe-repeats", type=int, default=1, metavar="N", help="Tries of each case; all must pass.")
    add("--pepe-timeout", type=float, default=limits.CASE_SECONDS, metavar="SECONDS", help="For each turn.")
    add("--pepe-allow-tools", action="append", metavar="A,B", help="Let bash or run_script really run.")
    add("--pepe-tool-results", default="auto", metavar="auto|live|recorded|safe", help="Which tools run.")
    add("--pepe-environment", metavar="MODULE:NAME|PATH", help="What the tools work on, fresh for each try.")
    add("--pepe-judge-model", metavar="NAME", help="For judge checks that name no model.")
    add("--pepe-cache", action="store_true", help="Reuse the stored response to an identical request.")
    add("--pepe-allow-exec", action="store_true", help="Let config.json run exec: secrets and MCP servers.")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.pepe_suite:
        config.addinivalue_line("markers", "pepe: an eval case, added by --pepe-suite")
        config.pluginmanager.import_plugin("pepe_nb.cli.pytest_cases")
