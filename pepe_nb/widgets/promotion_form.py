"""The TraceBrowser's form for a case that is not written yet."""

from typing import Any

from pepe_nb.checks.base import Setting
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import parse_json, try_json
from pepe_nb.promotion.adding import Draft
from pepe_nb.promotion.choices import Choices
from pepe_nb.promotion.conduct import conduct_of
from pepe_nb.promotion.phrases import candidate_phrases
from pepe_nb.promotion.source import as_run, assertable_tools
from pepe_nb.suites.fields import actions_text, in_words, lines_of, other_checks
from pepe_nb.suites.files import dump
from pepe_nb.text import printable
from pepe_nb.widgets.browser_row import Row
from pepe_nb.widgets.panel import Form, Line, explained, worded
from pepe_nb.workspace.workspace import Workspace

_PHRASES = 6
_JSON_CHARS = 20_000


class PromotionForm:
    """A row's defaults, under whatever has been typed for it.

    Attributes:
        failure: It went wrong, so its case says what should have happened.
    """

    def __init__(self, ws: Workspace, row: Row, typed: Form) -> None:
        item = row.item
        self._ws, self.item, self.failure = ws, item, row.went_wrong
        self._run, kinds = as_run(item.source), ws._kinds()
        self._tools = assertable_tools(self._run)
        taken = conduct_of(self._run, Setting(kinds))[0]["actions"] if self.failure else []
        self.defaults: Form = {
            **dict.fromkeys(("name", "prompt", "contains", "not_contains", "other"), ""),
            **dict.fromkeys(("redact", "keep", "state", "known_failure"), False),
            "actions": self._run.tools_visible if len(item.turns) > 1 else item.could_act(kinds),
            "tools": self._tools,
            # The page sends back both. The recorded actions change with the tools' kinds.
            **dict.fromkeys(("should", "recorded"), printable(actions_text(taken))),
        }
        self.form = self.defaults | typed

    @property
    def edited(self) -> bool:
        return self.form != self.defaults

    def draft(self, *, redact: bool = False) -> Draft:
        """The case as the form has it. Raises PepeError where there can be none."""
        if self.item.unreadable:
            raise PepeError(self.item.unreadable)
        form = self.form
        chosen: dict[str, Any] = {
            "name": form["name"].strip() or None,
            "prompt": form["prompt"] if form["prompt"].strip() else None,
            "redact": redact or form["redact"] or None,
        }
        if self.failure:
            chosen |= {"expect": self._should() or None, "known_failure": form["known_failure"]}
        elif form["state"]:
            chosen |= {"contains": lines_of(form["contains"]) or None, "state": True}
        else:
            chosen |= {
                "contains": lines_of(form["contains"]) or None,
                "actions": self._actions_choice(),
                "tools": None if form["actions"] or form["tools"] == self._tools else form["tools"],
                "keep_tool_results": form["keep"],
            }
        return self._ws._draft(self.item.source, Choices(**chosen))

    def view(self) -> dict[str, Any]:
        """The form, and the case that it would write."""
        view = {
            "form": self.form,
            "failure": self.failure,
            "tools": self._tools,
            "json": "",
            "needs_prompt": self._run.prompt_clipped or not self._run.prompt,
            "phrases": [] if self.failure else candidate_phrases(self._run)[:_PHRASES],
        }
        try:
            if self.failure and not self._should():
                ask = "Correct the actions, or give a phrase that the reply must or must not say."
                return view | {"notes": [("plain", ask)]}
            case, notes = self.draft()
        except PepeError as error:
            return view | {"notes": [("bad" if self.edited else "plain", explained(error))]}
        asserts: Line = ("plain", f"It asserts: {in_words(case.expect)}")
        if self.failure and not any(note.code in ("near_miss", "not_on_offer") for note in notes):
            asserts = ("good", f"The recording fails this case, as it should. {asserts[1]}")
        text = dump(case.to_dict()).decode()
        cut = text[:_JSON_CHARS] + "…" * (len(text) > _JSON_CHARS)
        return view | {"notes": [asserts, *worded(notes)], "json": cut}

    def _actions_choice(self) -> bool | None:
        """A conversation is left to promotion's own default, which knows a coding session from others."""
        if self.form["actions"] != self.defaults["actions"]:
            return bool(self.form["actions"])
        return True if self.form["actions"] and len(self.item.turns) == 1 else None

    def _should(self) -> dict[str, Any]:
        form = self.form
        expect: dict[str, Any] = {key: lines_of(form[key]) for key in ("contains", "not_contains")}
        expect = {key: phrases for key, phrases in expect.items() if phrases}
        # Left as they were, the recorded actions would freeze whatever was wrong with them.
        if form["should"].strip():
            wanted = parse_json(form["should"], "The actions")
            if wanted not in (try_json(form["recorded"]), try_json(self.defaults["recorded"])):
                expect["actions"] = wanted
        other = other_checks(form["other"])
        if twice := sorted(other.keys() & expect.keys()):
            raise PepeError(f'"{twice[0]}" is in its own field and under other checks too. Keep one.')
        return expect | other
