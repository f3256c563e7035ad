"""The RunPanel's choice of suites, models, agent and tool results."""

from dataclasses import replace
from typing import Any

from pepe_nb.agents.server import PepeServer
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.models.model import WAYS_TO_GET_A_MODEL, Model
from pepe_nb.runs.background import model_calls
from pepe_nb.runs.options import Options, listed
from pepe_nb.runs.plan import Plan, plan_run
from pepe_nb.text import plural
from pepe_nb.widgets.panel import Form, Note
from pepe_nb.widgets.verdicts import in_page_words

_OWN = ""  # in place of a model's or an agent's name


class RunSetup:
    """The form's choices, and the size of the run that they would start."""

    def __init__(self, home: Home, given: Options) -> None:
        self._home, self.given = home, given
        self._models: dict[str, Any] = {}
        for model in listed(given.models):
            name = str(model.name if isinstance(model, Model) else model)
            if self._models.setdefault(name, model) is not model:
                raise PepeError(f"Two models would both be labelled {name!r}. Give each its own name=.")
        self._agents: list[str] = []
        self.own: list[tuple[str, str]] = []
        self.bundled: list[tuple[str, str]] = []
        self.notes: list[Note] = []
        self.size = ""
        self.form: Form = {
            "suites": [home.suites.path(name).stem for name in listed(given.suite)],
            "models": list(self._models) or [_OWN], "another": "", "agent": _OWN,
            "tool_results": given.tool_results, "repeats": str(given.repeats),
        }  # fmt: skip

    @property
    def model_choices(self) -> list[tuple[str, str]]:
        return [(_OWN, "Each agent's own"), *((name, name) for name in self._models)]

    @property
    def agent_choices(self) -> list[tuple[str, str]]:
        agent = self.given.agent
        if self.given.agents:
            return [(_OWN, ", ".join(self.given.agents))]
        name = agent if isinstance(agent, str) else getattr(agent, "__name__", getattr(agent, "name", None))
        first = "Each case's own" if agent is None else name or type(agent).__name__
        recorded = ("recorded", "As recorded: the log's prompt and tools")
        return [(_OWN, first), *((name, name) for name in self._agents), recorded]

    def offer(self) -> None:
        """List the suites, connections and agents as they are now, keeping what is chosen."""
        rows = self._home.suites.overview()
        own = [row for row in rows if row["origin"] != "bundled"]
        self.own, self.bundled = _labelled(own), _labelled([row for row in rows if row not in own])
        usable = [row["suite"] for row in own if row.get("cases")]
        self.form["suites"] = [row["suite"] for row in rows if row["suite"] in self.form["suites"]] or usable
        if not isinstance(self.given.agent, PepeServer):
            config = self._home.config()
            self._models |= {name: name for name in config.models if name not in self._models}
            self._agents = list(config.agents)

    def add_model(self) -> None:
        if name := self.form["another"].strip():
            self._models.setdefault(name, name)
            chosen = [held for held in self.form["models"] if held not in (_OWN, name)]
            self.form.update(models=[*chosen, name], another="")

    def options(self) -> Options:
        form = self.form
        if not form["suites"]:
            raise PepeError(
                "Choose a suite to run." if self.own else "Choose a suite, or promote a trace first."
            )
        models: list[Any] = [self._models.get(name) for name in form["models"]]
        return replace(
            self.given,
            suite=form["suites"],
            models=models if any(models) else None,
            agent=form["agent"] or self.given.agent,
            tool_results=form["tool_results"],
            repeats=int(form["repeats"]) if form["repeats"].isdecimal() else form["repeats"],
        )

    def to_resume(self, run: str) -> Options:
        """What was chosen for a stored run, whatever this form starts with."""
        settings = self._home.history.find(run)[1]
        stored, given = settings.get("options", {}), self.given
        models = [self._models.get(name, name) for name in settings["models"]]
        used = stored.get("tool_results", "live")
        return replace(
            given,
            resume=run,
            suite=None,
            models=stored.get("models", models),
            agent=stored.get("agent", given.agent),
            repeats=stored.get("repeats", given.repeats),
            tool_results=given.tool_results if used == "live" else used,  # never made live unasked
        )

    def estimate(self) -> None:
        try:
            plan = plan_run(self._home, self.options())
        except PepeError as error:
            self.size, self.notes = "", [("warn", _on_this_page(error))]
        else:
            self.size = _size(plan)
            self.notes = [("plain", self.size), *(("warn", in_page_words(text)) for text in plan.notes)]


def _on_this_page(error: PepeError) -> str:
    """This page has a field for what the error would have passed in Python."""
    ways = WAYS_TO_GET_A_MODEL.splitlines()[1:-1]
    return str(error).replace(WAYS_TO_GET_A_MODEL, "\n".join(["Add one beside Models, such as:", *ways]))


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
    least, likely = model_calls(plan)
    more = f", about {likely:,} with tools" if likely > least else ""
    calls = f"at least {plural(least, 'model call')}{more}"
    return f"{' × '.join(factors)} = {plural(len(results), 'result')}: {calls}."
