"""The flags that more than one command takes."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
    bool, Option("--allow-exec", help="Let exec: secrets in config.json run their command.")
]
Timeout = Annotated[float, Option("--timeout", metavar="SECONDS", help="The deadline for each turn.")]
Cache = Annotated[bool, Option("--cache", help="Reuse the stored response to an identical request.")]

Baseline = Annotated[
    str | None,
    Option(
        "--baseline", metavar="RUN_OR_FILE", help="Fail only on regressions since this run, and on errors."
    ),
]
MinPassRate = Annotated[
    float | None,
    Option(
        "--min-pass-rate", metavar="RATE", help="Fail only if a model passes less than this, from 0 to 1."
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
