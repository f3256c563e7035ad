"""What opens under a trace: its steps, and the case that promoting it would write."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as w

from pepe_nb.checks.grading import failures
from pepe_nb.curation.phrases import candidate_phrases
from pepe_nb.curation.privacy import sensitive_in
from pepe_nb.errors import PepeError
from pepe_nb.runs.review import verdicts_on
from pepe_nb.suites.fields import lines_of
from pepe_nb.suites.files import dump
from pepe_nb.suites.promotion import assertable_tools, make_case
from pepe_nb.text import printable, shorten
from pepe_nb.traces.timeline import timeline_html
from pepe_nb.traces.trace import Trace
from pepe_nb.widgets.markup import Note, notes_html, tag
from pepe_nb.widgets.parts import Kit
from pepe_nb.widgets.promotions import privacy_warning

_CANDIDATES = 6
_JSON_CHARS = 20_000


class TraceDetail:
    def __init__(self, kit: Kit, promote: Callable[[str], None]) -> None:
        self._kit = kit
        self._trace = Trace()
        self._tools: list[str] = []
        self._candidates: list[str] = []
        self._steps = kit.html("pn-steps")
        self._name = kit.input(w.Text, self._preview, "pn-field", description="Name")
        self._prompt = kit.input(w.Textarea, self._preview, "pn-field", description="Whole prompt", rows=3)
        self._phrases = kit.input(
            w.Textarea, self._preview, "pn-field", description="The reply must say",
            placeholder="One phrase a line (optional)", rows=2,
        )  # fmt: skip
        self._keep = kit.input(
            w.Checkbox, self._preview, description="Keep the tool results, for replays", indent=False
        )
        self._toggles = [self._toggle() for _ in range(8)]
        self._offers = [
            kit.button("", partial(self._add_phrase, index), "pn-chip", "The reply took this from a tool")
            for index in range(_CANDIDATES)
        ]
        self._tools_label = kit.html("pn-label", "It must call")
        self._tool_bar, self._offer_bar = kit.box("pn-bar"), kit.box("pn-bar")
        self._verdict, self._json = kit.html(), kit.html()
        self._save = kit.button("", lambda: promote(self._trace.id), "pn-primary")
        self._form = kit.box("pn-stack")
        self._editor = kit.box("pn-split", self._form, kit.box("pn-stack", self._verdict, self._json))
        self._edit = kit.input(
            w.ToggleButton, self._arrange, "pn-fold", description="Edit the case first",
            tooltip="Set its name, tools and phrases",
        )  # fmt: skip
        self._editable = False
        self.box = kit.box("pn-detail")

    def open(self, trace: Trace) -> None:
        self._trace, self._tools = trace, assertable_tools(trace)
        self._candidates = candidate_phrases(trace)[:_CANDIDATES]
        self._steps.value = timeline_html(trace)
        self._toggles += [self._toggle() for _ in self._tools[len(self._toggles) :]]
        with self._kit.quietly():
            self._name.value = self._phrases.value = self._prompt.value = ""
            self._keep.value = False
            for toggle, name in zip(self._toggles, self._tools, strict=False):
                toggle.description, toggle.value = printable(name), True
        self._tool_bar.children = self._toggles[: len(self._tools)]
        self._form.children = [
            self._name,
            *[self._prompt] * (trace.prompt_clipped or not trace.prompt),
            *[self._tools_label, self._tool_bar] * bool(self._tools),
            self._phrases,
            self._offer_bar,
            *[self._keep] * bool(self._tools),
            self._save,
        ]
        self._preview()

    def allow_editing(self, allowed: bool, *, warned: bool) -> None:
        self._editable = allowed
        self._save.description = "Save this case anyway" if warned else "Save this case"
        self._arrange()

    def options(self) -> dict[str, Any]:
        """The form, as the arguments of `promote`."""
        tools = [name for name, toggle in zip(self._tools, self._toggles, strict=False) if toggle.value]
        return {
            "name": self._name.value,
            "prompt": self._prompt.value if self._prompt.value.strip() else None,
            "tools": None if tools == self._tools else tools,
            "contains": lines_of(self._phrases.value),
            "keep_tool_results": self._keep.value,
        }

    def _toggle(self) -> Any:
        return self._kit.input(w.ToggleButton, self._preview, "pn-chip pn-tick")

    def _arrange(self) -> None:
        editor = [self._edit, self._editor] if self._edit.value else [self._edit]
        self.box.children = [self._steps, *(editor if self._editable else [])]

    def _add_phrase(self, index: int) -> None:
        self._phrases.value = "\n".join([*lines_of(self._phrases.value), self._candidates[index]])

    def _preview(self) -> None:
        options = self.options()
        for offer, phrase in zip(self._offers, self._candidates, strict=False):
            offer.description = f"+ {printable(shorten(phrase, 30))}"
            offer.disabled = phrase in options["contains"]
        self._offer_bar.children = self._offers[: len(self._candidates)]
        try:
            case, warnings = make_case(self._trace, **options)
        except PepeError as error:
            self._verdict.value, self._json.value = notes_html([("bad", str(error))]), ""
            self._save.disabled = True
            return
        self._save.disabled = False
        self._name.placeholder = printable(shorten(case.name, 80))
        reasons = failures(verdicts_on(case, self._trace))
        notes: list[Note] = [("bad", f"The recorded run fails: {reason}") for reason in reasons]
        notes = notes or [("good", "The recorded run passes this case.")]
        notes += [("warn", text) for text in warnings if not any(reason in text for reason in reasons)]
        if private := sensitive_in(case):
            notes.append(("warn", privacy_warning(private)))
        self._verdict.value = notes_html(notes)
        text = dump(case.to_dict()).decode()
        self._json.value = tag("pn-json", text[:_JSON_CHARS] + "…" * (len(text) > _JSON_CHARS), "pre")
