"""The TraceBrowser's form for a case that has not been written yet."""

from typing import Any

from pepe_nb.checks.base import Setting
from pepe_nb.curation.phrases import candidate_phrases
from pepe_nb.errors import PepeError
from pepe_nb.front.drafts import draft
from pepe_nb.home import Home
from pepe_nb.jsonio import parse_json
from pepe_nb.store.verdicts import Label
from pepe_nb.suites.conduct import conduct_of
from pepe_nb.suites.fields import actions_text, in_words, lines_of
from pepe_nb.suites.files import dump
from pepe_nb.suites.promotion import Choices, as_run, assertable_tools, refusal
from pepe_nb.text import printable
from pepe_nb.widgets.listing import Item
from pepe_nb.widgets.panel import Form, Note
from pepe_nb.widgets.verdicts import in_page_words, privacy_warning

_PHRASES = 6
_JSON_CHARS = 20_000


class PromotionForm:
    """A row's defaults, under whatever has been typed for it.

    Args:
        failure: It went wrong, so its case says what should have happened.
    """

    def __init__(self, home: Home, item: Item, typed: Form, *, failure: bool) -> None:
        self._home, self.item, self.failure = home, item, failure
        self._run, kinds = as_run(item.source), home.kinds()
        self.tools = assertable_tools(self._run)
        taken = conduct_of(self._run, Setting(kinds))[0]["actions"] if failure else []
        self._defaults: Form = {
            "name": "", "prompt": "", "contains": "", "not_contains": "", "redact": False, "keep": False,
            "actions": self._run.tools_visible if len(item.turns) > 1 else item.could_act(kinds),
            "tools": self.tools, "should": printable(actions_text(taken)), "known_failure": False,
        }  # fmt: skip
        self.form = self._defaults | typed

    @property
    def edited(self) -> bool:
        return self.form != self._defaults

    def choices(self, *, redact: bool = False) -> Choices:
        if self.item.unreadable:
            raise PepeError(self.item.unreadable)
        form = self.form
        common: dict[str, Any] = {
            "name": form["name"].strip() or None,
            "prompt": form["prompt"] if form["prompt"].strip() else None,
            "redact": redact or form["redact"],
        }
        if self.failure:
            return Choices(**common, expect=self._should(), known_failure=form["known_failure"])
        return Choices(
            **common,
            contains=lines_of(form["contains"]) or None,
            actions=form["actions"] or (False if self._defaults["actions"] else None),
            tools=None if form["actions"] or form["tools"] == self.tools else form["tools"],
            keep_tool_results=form["keep"],
        )

    def view(self) -> dict[str, Any]:
        """The form, and the case that it would write."""
        view = {
            "form": self.form, "failure": self.failure, "tools": self.tools, "json": "", "private": [],
            "needs_prompt": self._run.prompt_clipped or not self._run.prompt,
            "phrases": [] if self.failure else candidate_phrases(self._run)[:_PHRASES],
        }  # fmt: skip
        try:
            case, findings, private = draft(self._home, self.item.source, self.choices())
        except PepeError as error:
            return view | {"notes": [("bad" if self.edited else "plain", in_page_words(error))]}
        notes: list[Note] = [privacy_warning(list(private))] if private else []
        if asserts := in_words(case.expect):
            caught = "The recording fails this case, as it should. " * self.failure
            notes.append(("good" if caught else "plain", f"{caught}It asserts: {asserts}"))
        notes += [("warn", in_page_words(finding)) for finding in findings]
        text = dump(case.to_dict()).decode()
        cut = text[:_JSON_CHARS] + "…" * (len(text) > _JSON_CHARS)
        return view | {"notes": notes, "json": cut, "private": private}

    def _should(self) -> dict[str, Any]:
        form = self.form
        expect: dict[str, Any] = {key: lines_of(form[key]) for key in ("contains", "not_contains")}
        expect = {key: phrases for key, phrases in expect.items() if phrases}
        # Left as they were, the recorded actions would freeze whatever was wrong with them.
        if form["should"].strip():
            wanted = parse_json(form["should"], "The actions")
            expect |= {} if wanted == parse_json(self._defaults["should"], "") else {"actions": wanted}
        if not expect:
            raise PepeError("Correct the actions, or give a phrase that the reply must or must not say.")
        return expect


def why_not(item: Item, label: Label | None) -> tuple[str | None, bool]:
    """Why one click can't make a case of it, and whether that is because it went wrong."""
    if item.unreadable:
        return item.unreadable, False
    vouched = bool(label and label.person and label.label == "good")
    why = refusal(item.source, vouched=vouched)
    if label and label.label == "bad":
        return "It is labelled bad.", True
    went_wrong = bool(refusal(item.source, "given", vouched=vouched))
    return why and in_page_words(f"Can't be kept as it is: {why}."), went_wrong
