"""Using a widget as a person would: only what is on show, and only buttons that are enabled."""

import html
import re
import time

import ipywidgets as w


def parts(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from parts(child)


def buttons(widget, text):
    return [part for part in parts(widget) if isinstance(part, w.Button) and text in part.description]


def press(widget, text, index=0):
    button = buttons(widget, text)[index]
    assert not button.disabled, f"{button.description} is disabled"
    button.click()


def control(widget, description):
    """The control with this label, or with a placeholder that starts so."""
    return next(
        part
        for part in parts(widget)
        if getattr(part, "description", None) == description
        or getattr(part, "placeholder", "").startswith(description)
    )


def markup(widget):
    shown = (part for part in parts(widget) if isinstance(part, w.HTML))
    return "\n".join(part.value for part in shown if not part.value.startswith("<style>"))


def text(widget):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup(widget))).split())


def rows(widget):
    return [part for part in parts(widget) if "pn-row" in part._dom_classes]


def row(widget, words):
    return next(found for found in rows(widget) if words in text(found))


def live_widgets():
    return len(w.widgets.widget._instances)


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
