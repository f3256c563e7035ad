"""The RunPanel's choice of suites, models and repeats."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ipywidgets as w

from pepe_nb.agents.server import PepeServer
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.models.model import Model
from pepe_nb.runs.options import Options, listed
from pepe_nb.widgets.parts import Kit

_OWN = ""  # in place of a model's name


class RunSetup:
    def __init__(self, kit: Kit, home: Home, given: Options, changed: Callable[[], None]) -> None:
        self._kit, self._home, self._given, self._changed = kit, home, given, changed
        self._models: dict[str, Any] = {}
        for model in listed(given.models):
            name = str(model.name if isinstance(model, Model) else model)
            if self._models.setdefault(name, model) is not model:
                raise PepeError(f"Two models would both be labelled {name!r}. Give each its own name=.")
        self._first_models = tuple(self._models) or (_OWN,)
        self._first_suites = [home.suites.path(name).stem for name in listed(given.suite)]
        several = "Ctrl-click or ⌘-click for several"
        self._suite_list = kit.input(
            w.SelectMultiple, changed, "pn-field", description="Suites", rows=5, tooltip=several
        )
        self._model_list = kit.input(
            w.SelectMultiple, changed, "pn-field", description="Models", rows=5, tooltip=several
        )
        self._another = kit.input(
            w.Text, self._add_model, "pn-field", description="Another model", continuous_update=False,
            placeholder="provider:model, then Enter",
        )  # fmt: skip
        self._repeats = kit.input(
            w.BoundedIntText, changed, "pn-field", description="Repeats", value=given.repeats, min=1,
            max=max(100, given.repeats),
        )  # fmt: skip
        self.box = kit.box(
            "pn-setup", self._suite_list, self._model_list, kit.box("pn-stack", self._another, self._repeats)
        )

    def offer(self) -> None:
        """List the suites and connections as they are now, keeping what is chosen."""
        suites = sorted(self._home.suites.overview(), key=lambda row: row["origin"] == "bundled")
        own = [row["suite"] for row in suites if row["origin"] != "bundled" and row.get("cases")]
        wanted = self._suite_list.value or self._first_suites or own
        self._kit.offer(
            self._suite_list,
            [(_suite_label(row), row["suite"]) for row in suites],
            [row["suite"] for row in suites if row["suite"] in wanted],
        )
        try:
            if not isinstance(self._given.agent, PepeServer):
                self._models |= {
                    name: name for name in self._home.config().models if name not in self._models
                }
        finally:
            self._offer_models(self._model_list.value or self._first_models)

    def options(self) -> Options:
        if not self._suite_list.value:
            raise PepeError("Choose a suite to run.")
        models: list[Any] = [self._models.get(name) for name in self._model_list.value]
        return replace(
            self._given,
            suite=self._suite_list.value,
            models=models if any(models) else None,
            repeats=self._repeats.value,
        )

    def lock(self, locked: bool) -> None:
        for control in (self._suite_list, self._model_list, self._another, self._repeats):
            control.disabled = locked

    def _offer_models(self, chosen: tuple[str, ...]) -> None:
        names = [(name, name) for name in self._models]
        self._kit.offer(self._model_list, [("Each agent's own", _OWN), *names], chosen)

    def _add_model(self) -> None:
        if name := self._another.value.strip():
            self._models.setdefault(name, name)
            chosen = [held for held in self._model_list.value if held not in (_OWN, name)]
            self._offer_models((*chosen, name))
            with self._kit.quietly():
                self._another.value = ""
            self._changed()


def _suite_label(row: dict[str, Any]) -> str:
    facts = [str(row.get("cases", "broken")), *["bundled"] * (row["origin"] == "bundled")]
    return f"{row['suite']} ({', '.join(facts)})"
