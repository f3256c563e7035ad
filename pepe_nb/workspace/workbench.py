"""What only the widgets need of a home."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import try_json, write_atomically
from pepe_nb.runs.result import Result
from pepe_nb.runs.review import recorded_run
from pepe_nb.store.filters import EVERYTHING, TraceFilter
from pepe_nb.store.labels import user_name
from pepe_nb.store.traces import Grain
from pepe_nb.suites.case import Case
from pepe_nb.suites.editing import Editor
from pepe_nb.tools.kinds import ToolKinds
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.trace import Trace
from pepe_nb.workspace.part import Part
from pepe_nb.workspace.workbench_listing import Item, Labelled, Listing, read_items, trace_rows

if TYPE_CHECKING:
    from pepe_nb.curation.coverage import By, Gap

_ADDED_MODELS = 10


class Workbench(Part):
    def _kinds(self) -> ToolKinds:
        return self._home.kinds()

    def _new_editor(self) -> Editor:
        return Editor(self._home.suites)

    def _suite_names(self, *, bundled: bool = False) -> list[str]:
        """The user's own suites, and then perhaps the bundled ones that those don't hide."""
        files = self._home.suites
        return list(files.own() | (files.paths() if bundled else {}))

    def _suite_named(self, name: str) -> str:
        """The name as its file has it. An unknown one is an error."""
        return self._home.suites.path(name).stem

    def _listed(
        self, where: TraceFilter, per: Grain | None, only: list[str] | None, *, is_large: bool
    ) -> Listing:
        return Listing(self._home.traces, where, per, only, is_large=is_large)

    def _items(self, ids: Sequence[str]) -> list[Item]:
        return read_items(self._home, ids)

    def _turn_rows(self, ids: list[str]) -> list[dict[str, Any]]:
        return trace_rows(self._home.traces, ids)

    def _trace_count(self, where: TraceFilter = EVERYTHING) -> int:
        return self._home.traces.count(where)

    def _stored_among(self, ids: Iterable[str]) -> set[str]:
        return self._home.traces.known(ids)

    def _id_starting(self, start: str) -> str | None:
        """The one id that starts so, if there is just one."""
        with suppress(PepeError):
            return self._home.traces.full_ids([start])[0]
        return None

    def _filter_choices(self) -> dict[str, list[str]]:
        return self._home.traces.choices()

    def _topic_names(self) -> dict[str, str]:
        """The stored topics, by id. None is made for this."""
        from pepe_nb.curation.topics import names

        return {str(key): name for key, name in names(self._home).items()}

    def _meta_choices(self) -> dict[str, list[str]]:
        return self._home.traces.meta_choices()

    def _labels_on(self, ids: Sequence[str]) -> dict[str, Labelled]:
        labels, me = self._home.traces.labels, user_name()
        counted, given = labels.of_all(ids), labels.by_people(ids)
        found = {}
        for key in ids:
            own = next((each for each in given if each.id == key and each.by == me), None)
            others = [each for each in given if each.id == key and each.by != me]
            if (label := counted[key]) and not (label.person and label.id == key):
                others.append(label)
            found[key] = Labelled(label, own, others)
        return found

    def _gaps(self, by: "By", per: Grain) -> list["Gap"]:
        from pepe_nb.curation.coverage import coverage

        return coverage(self._home, by=by, per=per)

    def _recorded_run(self, case: Case) -> Trace | None:
        return recorded_run(self._home, case)

    def _replay_of(self, result: Result) -> Trace | Conversation | None:
        if result.trace_id:
            with suppress(PepeError):  # it has been deleted
                return self._home.traces.find(result.trace_id)
        return None

    def _configured(self) -> tuple[list[str], list[str]]:
        """The names of the models and of the agents in config.json."""
        config = self._home.config()
        return list(config.models), list(config.agents)

    def _added_models(self) -> list[str]:
        """The names that were typed into a widget, oldest first. Their keys are never stored."""
        path = self._home.path / "pepe_nb" / "added_models.json"
        names = try_json(path.read_text("utf-8", "replace")) if path.exists() else None
        return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []

    def _add_model(self, name: str) -> None:
        names = [*(other for other in self._added_models() if other != name), name][-_ADDED_MODELS:]
        write_atomically(self._home.path / "pepe_nb" / "added_models.json", json.dumps(names).encode())
