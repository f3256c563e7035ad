"""What would stop a run, found without a request."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.notes import lines
from pepe_nb.store.filters import TraceFilter
from pepe_nb.text import plural
from pepe_nb.workspace.part import Part

if TYPE_CHECKING:
    from pepe_nb.agents.config import Config

_EXTRAS = {
    "lab": "voila",
    "local": "xllamacpp",
    "server": "websockets",
    "otel": "opentelemetry",
    "export": "xlsxwriter",
    "topics": "onnxruntime",
}


class Finding(NamedTuple):
    status: str
    text: str


class Examining(Part):
    def _examine(self) -> dict[str, list[Finding]]:
        """What `pepe-nb doctor` prints, by section."""
        home = self._home
        sections = {"home": [*_folder(home), *_tried(partial(_traces, home)), *_tried(partial(_runs, home))]}
        config = None
        try:
            config = home.config()
        except PepeError as error:
            sections["home"].append(Finding("problem", str(error)))
        else:
            sections |= {"agents": list(_agents(config)), "models": list(_models(config))}
        return sections | {"suites": _tried(partial(_suites, home, config)), "extras": list(_extras())}


def _tried(look: Callable[[], Iterator[Finding]], about: str = "") -> list[Finding]:
    """What a look finds, up to and with the error that ends it."""
    found: list[Finding] = []
    try:
        found.extend(look())
    except PepeError as error:
        found.append(Finding("problem", f"{about}{error}"))
    return found


def _folder(home: Home) -> Iterator[Finding]:
    if home.path.is_dir():
        yield Finding("ok", str(home.path))
    else:
        yield Finding(
            "note", f"{home.path} doesn't exist yet. If your home is elsewhere, pass --home or set PEPE_HOME."
        )


def _traces(home: Home) -> Iterator[Finding]:
    yield Finding("ok", plural(home.traces.count(TraceFilter()), "trace"))
    yield from (Finding("note", line) for line in lines(home.traces.notes()))


def _runs(home: Home) -> Iterator[Finding]:
    yield Finding("ok", plural(len(home.history.runs()), "stored run"))


def _agents(config: "Config") -> Iterator[Finding]:
    def look(handle: str) -> Iterator[Finding]:
        agent = config.agent(handle)
        # Each connection has its own line below, so only other references are tried here.
        names = {key: name for name, key in config.models.items()} | {name: name for name in config.models}
        reference = agent.model and str(agent.model)
        model = (
            (names.get(reference) or _ready(config, reference, handle)) if reference else "the default model"
        )
        yield Finding("ok", f"{handle}: {model}, {plural(len(agent.tools), 'tool')}")

    for handle in config.agents:
        yield from _tried(partial(look, handle), f"{handle}: ")
        yield from _notes(config)
    try:
        default = config.agent(None).name
    except PepeError as error:
        yield Finding("problem", f"default: {error}")
    else:
        yield Finding("ok", f"default: {default}" + ("" if config.agents else ", with the built-in tools"))
    config.notes.clear()


def _models(config: "Config") -> Iterator[Finding]:
    from pepe_nb.agents.config import NoModel

    def look(name: str) -> Iterator[Finding]:
        yield Finding("ok", f"{name}: {_ready(config, name)}")

    found = []
    for name in config.models:
        found += [*_tried(partial(look, name)), *_notes(config)]
    yield from found
    try:
        yield Finding("ok", f"default: {_ready(config, None)}")
    except PepeError as error:
        if Finding("problem", str(error)) not in found:  # having no default is fine with --models
            is_unset = isinstance(error, NoModel) and error.name is None
            yield Finding("note" if is_unset else "problem", f"default: {error}")


def _ready(config: "Config", reference: str | None, agent: str = "") -> str:
    from pepe_nb.models.model import check_ready

    check_ready(model := config.model(reference, agent))
    return f"{model.model} from recordings" if model.recordings else f"{model.model} at {model.address}"


def _notes(config: "Config") -> list[Finding]:
    notes = [Finding("note", text) for text in lines(config.notes)]
    config.notes.clear()
    return notes


def _suites(home: Home, config: "Config | None") -> Iterator[Finding]:
    from pepe_nb.checks.grading import asserts_nothing

    def look(name: str) -> Iterator[Finding]:
        if not (cases := home.suites.load(name)):
            yield Finding(
                "note", f"{name} has no cases. Add one with pepe-nb eval add TRACE_ID --suite {name}."
            )
            return
        yield Finding("ok", f"{name}: {plural(len(cases), 'case')}")
        if idle := sum(asserts_nothing(case.expect) for case in cases):
            yield Finding(
                "note", f'{name}: any reply passes {plural(idle, "case")}. Add checks under "expect".'
            )
        for agent in dict.fromkeys(case.agent for case in cases if case.agent):
            if config:
                config.agent(agent)

    own = home.suites.own()
    for name in own:
        yield from _tried(partial(look, name), f"{name}: ")
    if bundled := len(home.suites.paths()) - len(own):
        yield Finding("ok", plural(bundled, "bundled suite"))


def _extras() -> Iterator[Finding]:
    for extra, module in _EXTRAS.items():
        if find_spec(module):
            yield Finding("ok", extra)
        else:
            yield Finding(
                "note", f'{extra} is not installed. To use it, run pip install ".[{extra}]" in your clone.'
            )
