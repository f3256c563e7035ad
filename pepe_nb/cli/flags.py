"""The flags that more than one command takes."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Home = Annotated[
    Path | None, Option("--home", metavar="FOLDER", help="The home; by default $PEPE_HOME, else ~/.pepe.")
]
Json = Annotated[bool, Option("--json", help="Write JSON, and nothing else, to stdout.")]
Checks = Annotated[
    list[str] | None,
    Option("--checks", metavar="MODULE", help="Import a module or .py file that registers your own checks."),
]
Project = Annotated[
    str | None, Option("--project", "--scope", metavar="NAME", help="Look only in this Pepe project.")
]
Limit = Annotated[int, Option("--limit", metavar="N", min=1, help="List the newest N.")]
Run = Annotated[str | None, Argument(metavar="[RUN]", help="An id or its start; by default the latest run.")]

Agent = Annotated[
    str | None,
    Option("--agent", metavar="NAME", help="Who answers: an agent's name, or module:name for Python code."),
]
Server = Annotated[
    str | None, Option("--server", metavar="URL", help="Use a running Pepe, whose tools really run.")
]
Token = Annotated[
    str | None, Option("--token", metavar="TOKEN", help="The server's chat token; by default $PEPE_TOKEN.")
]
AllowTools = Annotated[
    list[str] | None, Option("--allow-tools", metavar="A,B", help="Let bash or run_script really run.")
]
AllowExec = Annotated[
    bool, Option("--allow-exec", help="Let config.json run commands: exec: secrets and MCP servers.")
]
Timeout = Annotated[float, Option("--timeout", metavar="SECONDS", help="The deadline for each turn.")]
Cache = Annotated[bool, Option("--cache", help="Reuse the stored response to an identical request.")]
Concurrency = Annotated[int, Option("--concurrency", metavar="N", help="Cases in flight at once.")]
JudgeModel = Annotated[
    str | None, Option("--judge-model", metavar="NAME", help="For judge checks that name no model.")
]
MaxCost = Annotated[
    float | None, Option("--max-cost", metavar="AMOUNT", help="Start no case once this much is spent.")
]
MaxTokens = Annotated[
    int | None,
    Option("--max-tokens-total", metavar="N", help="Start no case once this many tokens are used."),
]
Resume = Annotated[
    str | None, Option("--resume", metavar="RUN", help="Do only what is missing from this run, or errored.")
]
RunName = Annotated[str | None, Option("--name", metavar="NAME", help="What to call the run.")]
ToolResults = Annotated[
    str,
    Option(
        "--tool-results",
        metavar="auto|live|recorded|safe",
        help="What really runs: lookups (auto), all tools (live), none (recorded), stated lookups (safe).",
    ),
]
Environment = Annotated[
    str | None,
    Option(
        "--environment",
        metavar="MODULE:NAME|PATH",
        help="What the tools work on, fresh for each try: your own, or a copy of a folder or SQLite file.",
    ),
]

Baseline = Annotated[
    str | None,
    Option("--baseline", metavar="RUN_OR_FILE", help="Excuse the cases that fail in the same way there."),
]
MinPassRate = Annotated[
    float | None,
    Option(
        "--min-pass-rate", metavar="RATE", help="Fail only if a model passes less than this, from 0 to 1."
    ),
]
By = Annotated[
    list[str] | None,
    Option(
        "--by",
        metavar="A,B",
        help="The columns that a report compares. --min-pass-rate must hold for each of their values.",
    ),
]
Junit = Annotated[Path | None, Option("--junit", metavar="FILE", help="Write JUnit XML.")]
Reports = Annotated[
    list[Path] | None, Option("--report", metavar="FILE", help="Write a .html or .md report.")
]
Exports = Annotated[
    list[Path] | None,
    Option(
        "--export", metavar="FILE", help="Write the results: .jsonl (a baseline), .parquet, .csv or .xlsx."
    ),
]
