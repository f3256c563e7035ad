"""The content blocks of Bedrock's Converse API: objects with one key, which says what each is."""

from pepe_nb.traces.shapes import calls
from pepe_nb.traces.shapes.parts import Part, Parts, media, nothing, text
from pepe_nb.traces.values import Record, fields, listed


def _guarded(part: Record) -> Part:
    return text(fields(part["text"])) if "text" in part else media("image")(part)


def _cited(part: Record) -> Part:
    return [text(fields(piece)) for piece in listed(part.get("content"))]


KEYS: Parts = {
    "toolUse": calls.call,
    "toolResult": calls.result,
    "guardContent": _guarded,
    "citationsContent": _cited,
    **{kind: media(kind) for kind in ("image", "video", "audio", "document", "searchResult")},
    **dict.fromkeys(("reasoningContent", "cachePoint"), nothing),
}
