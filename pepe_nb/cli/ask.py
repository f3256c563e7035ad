"""`pepe-nb ask`."""

from typing import Annotated

from typer import Argument, Exit, Option

from pepe_nb import limits
from pepe_nb.cli import flags
from pepe_nb.cli.arguments import choose_agent, split_commas
from pepe_nb.cli.output import FAILED, command_line, print_json, stdout_kept_for_json, workspace
from pepe_nb.runs.printing import say


def ask(
    prompt: Annotated[str, Argument(metavar="PROMPT", help="The user's message.")],
    agent: flags.Agent = None,
    model: Annotated[
        str | None, Option("--model", "--models", metavar="NAME", help="A connection, or provider:model.")
    ] = None,
    session: Annotated[
        str | None, Option(metavar="NAME", help="Continue from the earlier turns asked under this name.")
    ] = None,
    timeout: flags.Timeout = limits.CASE_SECONDS,
    allow_tools: flags.AllowTools = None,
    cache: flags.Cache = False,
    server: flags.Server = None,
    token: flags.Token = None,
    allow_exec: flags.AllowExec = False,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Run one turn, print the reply and record the trace."""
    with stdout_kept_for_json(as_json):
        trace = workspace(home, allow_exec=allow_exec).ask(
            prompt,
            choose_agent(agent, server, token),
            model,
            session=session,
            timeout=timeout,
            allow_tools=split_commas(allow_tools) or (),
            cache=cache,
        )
    if as_json:
        print_json(trace.to_dict())
    elif trace.outcome == "ok":
        say(trace.reply or "")
    if trace.outcome != "ok":
        say(f"✗ {trace.error or trace.outcome}", "red", error=True)
        say(f"see its steps with: {command_line(home, 'traces', trace.id)}", "dim", error=True)
        raise Exit(FAILED)
    say(f"tools: {', '.join(trace.tools) or 'none'}", "dim", error=True)
    say(f"keep it with: {command_line(home, 'eval', 'add', trace.id)}", "dim", error=True)


COMMANDS = {"ask": ask}
