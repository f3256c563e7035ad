"""What a widget's next run is made with: suites, models, the agent, and what its tools work on."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pepe_nb.agents.server import PepeServer
from pepe_nb.errors import PepeError
from pepe_nb.models.model import Model, is_shorthand
from pepe_nb.runs.options import Options, listed
from pepe_nb.runs.plan import Plan
from pepe_nb.text import plural
from pepe_nb.tools.copies import as_environment
from pepe_nb.widgets.panel import Form, Line, explained, worded
from pepe_nb.workspace.workspace import Workspace

_OWN = ""  # in place of a model's or an agent's name
_GIVEN, _COPY = "given", "copy"  # environments
# From the fewest tools that really run to the most.
TOOL_RESULTS = {
    "recorded": "recorded: no tool runs",
    "safe": "safe: only marked lookups run",
    "auto": "auto: lookups run, actions don't",
    "live": "live: every tool really runs",
}
_keyed: dict[tuple[Path, str], Model] = {}  # models whose key was typed in, for as long as this kernel lives


class RunSetup:
    """The form's choices, and the size of the run that they would start."""

    tool_results = TOOL_RESULTS

    def __init__(self, ws: Workspace, given: Options) -> None:
        self._ws, self.given = ws, given
        self._models: dict[str, Any] = {}
        for model in listed(given.models):
            name = str(model.name if isinstance(model, Model) else model)
            if self._models.setdefault(name, model) is not model:
                raise PepeError(f"Two models would both be labelled {name!r}. Give each its own name=.")
        self._environment = as_environment(given.environment)
        self._agents: list[str] = []
        self.own: list[tuple[str, str]] = []
        self.bundled: list[tuple[str, str]] = []
        self.notes: list[Line] = []
        self.size = ""
        self.additions = 0  # a new field for the key is drawn after each
        self.form: Form = {
            "suites": [ws._suite_named(name) for name in listed(given.suite)],
            "models": list(self._models) or [_OWN],
            "another": "",
            "key": "",
            "agent": _OWN,
            "tool_results": given.tool_results,
            "environment": _GIVEN if self._environment else "",
            "path": "",
            "repeats": str(given.repeats),
        }

    @property
    def model_choices(self) -> list[tuple[str, str]]:
        return [(_OWN, "Each agent's own"), *((name, name) for name in self._models)]

    @property
    def agent_choices(self) -> list[tuple[str, str]]:
        if self.given.agents:
            return [(_OWN, ", ".join(self.given.agents))]
        first = "Each case's own" if self.given.agent is None else _name_of(self.given.agent)
        recorded = ("recorded", "As recorded: the log's prompt and tools")
        return [(_OWN, first), *((name, name) for name in self._agents), recorded]

    @property
    def environment_choices(self) -> list[tuple[str, str]]:
        given = [(_GIVEN, self._environment.label)] if self._environment else []
        return [("", "None"), *given, (_COPY, "A copy of a folder or SQLite file…")]

    @property
    def is_live(self) -> bool:
        """Whether actions would run on the real thing."""
        return bool(self.form["tool_results"] == "live" and not self.form["environment"])

    def offer(self) -> None:
        """List the suites, connections and agents as they are now, keeping what is chosen."""
        rows = self._ws._suite_rows()
        own = [row for row in rows if row["origin"] != "bundled"]
        self.own, self.bundled = _labelled(own), _labelled([row for row in rows if row not in own])
        usable = [row["suite"] for row in own if row.get("cases")]
        self.form["suites"] = [row["suite"] for row in rows if row["suite"] in self.form["suites"]] or usable
        self.offer_models()

    def offer_models(self) -> None:
        if isinstance(self.given.agent, PepeServer):
            return
        connections, self._agents = self._ws._configured()
        added = [name for name in self._ws._added_models() if name not in self._models]
        self._models |= {name: name for name in (*connections, *added) if name not in self._models}
        has_own = connections or self.given.agent or self.given.agents
        if added and not has_own and self.form["models"] == [_OWN]:
            self.form["models"] = added[-1:]

    def typed(self, changed: Form) -> None:
        if changed.keys() - {"another", "key"}:
            self.estimate()

    def add_model(self) -> None:
        """Choose the model that was typed. A key goes with it, or else with the one that is chosen."""
        form = self.form
        name, key, form["key"] = form["another"].strip(), form["key"].strip(), ""
        if key and not name and len(form["models"]) == 1:
            name = form["models"][0]
        if key and not is_shorthand(name):
            raise PepeError("Type the model that this key is for, such as openai:NAME.")
        if not name:
            return
        if key:
            _keyed[self._ws.home, name] = Model(name, api_key=key, name=name)
        if is_shorthand(name):
            self._ws._add_model(name)
        self._models.setdefault(name, name)
        form.update(models=[*(held for held in form["models"] if held not in (_OWN, name)), name], another="")
        self.additions += 1

    def options(self) -> Options:
        if not self.form["suites"]:
            first = "Choose a suite to run." if self.own else "Choose a suite, or promote a trace first."
            raise PepeError(first)
        return replace(self.trial_options(), suite=self.form["suites"])

    def trial_options(self) -> Options:
        """All but the suites."""
        form, environment = self.form, self._chosen_environment()
        models = list(map(self._model, form["models"]))
        return replace(
            self.given,
            models=models if any(models) else None,
            agent=form["agent"] or self.given.agent,
            tool_results="auto" if environment else form["tool_results"],
            environment=environment,
            repeats=int(form["repeats"]) if form["repeats"].isdecimal() else form["repeats"],
        )

    def resumed(self, run: str) -> Plan:
        """The rest of a stored run. The form then shows its choices, which may let no more tools run."""
        config, form, order = self._ws.run_config(run), self.form, list(TOOL_RESULTS)
        stored, was_in = config["options"], config.get("environment")
        used, environment = stored["tool_results"], self._chosen_environment() if was_in else None
        if was_in and not environment:
            raise PepeError(f"This run's environment was {was_in}. Choose that first.")
        shown = "auto" if form["environment"] else form["tool_results"]
        if not was_in and order.index(used) > order.index(shown):
            raise PepeError(
                f"This run was “{TOOL_RESULTS[used]}”, with no environment. Choose that first to resume it."
            )
        names = (stored["models"] or []) if "models" in stored else config["models"]
        self._models |= {name: name for name in names if name not in self._models}
        options = replace(
            self.given,
            resume=run,
            suite=None,  # the run knows its own cases
            cases=None,
            meta=None,
            topic=None,
            models=list(map(self._model, names)) or None,
            agent=stored.get("agent", self.given.agent),
            repeats=stored["repeats"],
            tool_results=used,
            environment=environment,
        )
        plan = self._ws._plan(options)
        agent = stored.get("agent") if stored.get("agent") in dict(self.agent_choices) else _OWN
        form.update(suites=config["suites"], models=names or [_OWN], agent=agent, tool_results=used)
        form.update(repeats=str(options.repeats), environment=form["environment"] if was_in else "")
        self.estimate()
        return plan

    def estimate(self) -> None:
        try:
            plan = self._ws._plan(self.options())
        except PepeError as error:
            self.size, self.notes = "", [("warn", explained(error))]
        else:
            self.size = _size(plan)
            self.notes = [("plain", self.size), *worded(plan.notes)]

    def _model(self, name: str) -> Any:
        return _keyed.get((self._ws.home, name)) or self._models.get(name)

    def _chosen_environment(self) -> Any:
        if self.form["environment"] != _COPY:
            return self._environment if self.form["environment"] else None
        if not (path := self.form["path"].strip()):
            raise PepeError("Type the path of the folder or SQLite file to copy.")
        return as_environment(path)


def _name_of(agent: Any) -> str:
    named = agent if isinstance(agent, str) else getattr(agent, "name", None)
    return str(named or getattr(getattr(agent, "function", agent), "__name__", type(agent).__name__))


def _labelled(suites: list[dict[str, Any]]) -> list[tuple[str, str]]:
    return [(row["suite"], f"{row['suite']} ({row.get('cases', 'broken')})") for row in suites]


def _size(plan: Plan) -> str:
    results, repeats = plan.results, plan.options.repeats
    cases = len({(result.suite, result.case_id) for result in results})
    variants = len({result.variant for result in results})
    factors = [
        plural(cases, "case"),
        *[plural(variants, "variant")] * (variants > 1),
        plural(len(results) // cases // variants // repeats, "model"),
        plural(repeats, "repeat"),
    ]
    least, likely = plan.model_calls()
    more = f", about {likely:,} with tools" if likely > least else ""
    calls = f"at least {plural(least, 'model call')}{more}"
    return f"{' × '.join(factors)} = {plural(len(results), 'result')}: {calls}."
