"""A person's or a source's verdict on a trace or a conversation."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceVerdict:
    """What the source thought of a run, such as a reward or a thumbs-down. It is stored as a label.

    Attributes:
        label: `good` or `bad`.
        whole: It is about the conversation, not the one turn.
        made_from: The keys of `meta` that it was read from.
    """

    label: str
    note: str | None = None
    whole: bool = False
    made_from: tuple[str, ...] = ()
