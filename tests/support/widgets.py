"""Using a widget as a person would, without a browser: only what is on show, and only what is enabled.

A `Part` is the page as it was when it was taken, so pressing a button in an old one is a click that waited.
"""

import json
import time
from dataclasses import dataclass

import ipywidgets as w
from bs4 import BeautifulSoup, Tag


@dataclass
class Part:
    widget: w.Widget
    tag: Tag


def seen(widget):
    if isinstance(widget, Part):
        return widget
    page = BeautifulSoup(widget._page, "html.parser")
    assert "This page can't be shown" not in page.text, " ".join(page.text.split())
    for pane in page.select("[data-reading]"):
        pane.append(BeautifulSoup(widget._reading, "html.parser"))
    return Part(widget, page)


def part(widget, selector):
    shown = seen(widget)
    return Part(shown.widget, shown.tag.select_one(selector))


def text(widget):
    return _words(seen(widget).tag)


def rows(widget):
    shown = seen(widget)
    return [Part(shown.widget, tag) for tag in shown.tag.select(".pn-row")]


def row(widget, words):
    return next(found for found in rows(widget) if words in text(found))


def buttons(widget, name):
    """Those with exactly this name, or else with it inside theirs."""
    named = [(tag.get("aria-label") or _words(tag), tag) for tag in seen(widget).tag("button")]
    exact = [tag for words, tag in named if words.strip("✓✗▶■↻‹›+ ") == name]
    return exact or [tag for words, tag in named if name in words]


def is_enabled(widget, name):
    return not buttons(widget, name)[0].has_attr("disabled")


def press(widget, name, index=0):
    shown = seen(widget)
    button = buttons(shown, name)[index]
    assert not button.has_attr("disabled"), f"{name} is disabled"
    _send(shown.widget, button)


def open_row(widget, words):
    found = row(widget, words)
    _send(found.widget, found.tag.select_one(".pn-opener"))


def field(widget, label):
    return next(
        tag
        for tag in seen(widget).tag(["input", "textarea", "select"])
        if label == (tag.get("aria-label") or _words(tag.find_parent("label") or tag))
    )


def value_of(widget, label):
    return _value(field(widget, label))


def fill(widget, label, value):
    """Type into a field, choose an option by its value, or tick a box."""
    shown = seen(widget)
    tag = field(shown, label)
    if tag.name == "select":
        assert tag.find("option", value=value), f"{label} has no {value!r}"
    if tag.has_attr("data-do"):
        return _send(shown.widget, tag, to=value)
    form = tag.find_parent(attrs={"data-form": True})
    if tag.get("type") == "checkbox" and tag.has_attr("value"):
        boxes = form.select(f'[name="{tag["name"]}"]')
        value = [box["value"] for box in boxes if (value if box is tag else box.has_attr("checked"))]
    return shown.widget._handle({"forms": {form["data-form"]: {tag["name"]: value}}, "place": _place(tag)})


def live_widgets():
    return len(w.widgets.widget._instances)


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def _send(widget, control, **more):
    form = control.find_parent(attrs={"data-form": True})
    forms = (
        {form["data-form"]: {tag["name"]: _value(tag) for tag in form.select("[name]") if _is_in(tag, form)}}
        if form
        else {}
    )
    given = json.loads(control.get("data-with", "{}")) | more
    widget._handle({"do": control["data-do"], "with": given, "forms": forms, "place": _place(control)})


def _is_in(tag, form):
    return tag.find_parent(attrs={"data-form": True}) is form


def _value(tag):
    if tag.name == "select":
        return (tag.find("option", selected=True) or tag.option)["value"]
    if tag.name == "textarea":
        return tag.text.removeprefix("\n")
    if tag.get("type") != "checkbox":
        return tag["value"]
    if not tag.has_attr("value"):
        return tag.has_attr("checked")
    form = tag.find_parent(attrs={"data-form": True})
    return [box["value"] for box in form.select(f'[name="{tag["name"]}"][checked]')]


def _place(tag):
    return (tag.find_parent(attrs={"data-place": True}) or {}).get("data-place")


def _words(tag):
    return " ".join(tag.get_text(" ").split())
