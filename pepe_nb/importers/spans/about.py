"""What a trace's spans say about it: the user's own fields, and the source's verdict."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from pepe_nb.importers.spans.span import SCORE, Span, present, start_of
from pepe_nb.importers.spans.tree import Node
from pepe_nb.jsonio import dumps
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.values import Record, decoded, fields, first, label, listed
from pepe_nb.traces.verdicts import score_verdict

# Instrumentations record a client's settings, and these may hold its key.
_CREDENTIAL = re.compile(
    r"(?i)(headers?|authorization|api[_-]?key|cookie|password|secret|(access|auth)_token)($|\.)"
)

_NAMED = {
    "user_id": ("user.id", "langfuse.user.id", "enduser.id", "gen_ai.user"),
    "tags": ("langfuse.trace.tags", "tag.tags", "langsmith.span.tags"),
    "environment": ("langfuse.environment", "deployment.environment.name", "deployment.environment"),
    "release": ("langfuse.release",),
    "version": ("langfuse.version", "service.version"),
    "service": ("service.name",),
}
_USER = (
    *_NAMED["user_id"],
    *(
        "traceloop.association.properties.user_id",
        "ai.telemetry.metadata.userId",
        "langsmith.metadata.user_id",
    ),
)
_OBJECTS = ("metadata", "langfuse.observation.metadata", "langfuse.trace.metadata")
_PREFIX = re.compile(
    r"(metadata|langfuse\.(trace|observation)\.metadata|langsmith\.metadata|ai\.telemetry\.metadata"
    r"|traceloop\.association\.properties|mlflow\.traceTag)\."
)
# Any other attribute of an enclosing span was set by the application.
_CONVENTIONAL = re.compile(
    r"(gen_ai|llm|ai|openinference|traceloop|langfuse|langsmith|mlflow|logfire|pydantic_ai|gcp|otel|telemetry"
    r"|openai|anthropic|aws"
    r"|input|output|tool|tag|graph|agent|session|user|enduser|service|deployment|operation|resource|span|error"
    r"|http|url|net|network|server|client|user_agent|rpc|asgi|code|thread|process|host|os|exception|internal)(\.|$)"
    r"|(agent_name|model_name|final_result|all_messages_events|events|usage|metadata|system_prompt)$"
)
_BOOKKEEPING = re.compile(
    r"ls_|lc_|langgraph_|checkpoint_|openai_(span|parent)_id$|usage_metadata$|LANG[A-Z]+_"
)
# Any number can be logged as a score. These names, or else these values, say that it is about merit.
_MERIT = re.compile(
    r"(?i)feedback|thumb|vote|like|correct|accura|helpful|useful|relevan|faithful|grounded|quality|satisf|success"
    r"|pass|resolved|reward|approv|accept|complet(ed|eness)|safe|match|verdict|rating|(user|human).?score|^score$"
)
_PLAINLY = re.compile(r"(?i)good|bad|pass|fail|correct|thumbs")
_LONGEST = 2000  # characters of a value; a longer one is a payload, not a field to filter by


@lru_cache(maxsize=4096)
def is_credential(key: str) -> bool:
    return bool(_CREDENTIAL.search(key))


def owner_in(spans: list[Span]) -> tuple[str | None, ...]:
    """The user and the service that the earliest spans name."""
    user = service = None
    for span in sorted(spans, key=start_of):
        own = fields(decoded(span.attributes.get("metadata"))) | span.meta
        user = user or label(span.attributes, *_USER) or label(own, "user_id", "userId")
        service = service or label(span.attributes, "service.name") or label(own, "session_name", "app_name")
    return user, None if str(service).startswith("unknown_service") else service


def meta_of(nodes: list[Node]) -> Record:
    """The fields of the spans that enclose the turn, given outermost first. The outermost wins."""
    meta: Record = {}
    for node in reversed(nodes):
        attributes = node.span.attributes
        prefixed, others, has_named = _own_keys(tuple(attributes))
        if node.kind != "model" and "mlflow.spanType" not in attributes:
            meta.update(zip(others, map(attributes.get, others), strict=True))
        for key, name in prefixed:
            meta[name] = attributes[key]
        if has_named:
            for key in _OBJECTS:
                meta |= fields(decoded(attributes.get(key)))
            meta |= present({name: first(attributes, *keys) for name, keys in _NAMED.items()})
        meta |= node.span.meta
    if not meta:
        return meta
    if tags := decoded(meta.get("tags")):
        meta["tags"] = [tag.strip() for tag in tags.split(",")] if isinstance(tags, str) else listed(tags)
    if str(meta.get("service")).startswith("unknown_service"):
        del meta["service"]
    kept = {}
    for key, value in present(meta).items():
        if (
            not (_BOOKKEEPING.match(key := str(key)) or is_credential(key))
            and len(text := dumps(value)) <= _LONGEST
        ):
            kept[key] = value if isinstance(value, str) else json.loads(text)
    return kept


@lru_cache(maxsize=256)
def _own_keys(keys: tuple[str, ...]) -> tuple[list[tuple[str, str]], list[str], bool]:
    """The keys of metadata, each with its name; those of no convention; and whether we name any."""
    prefixed = {key: key[found.end() :] for key in keys if (found := _PREFIX.match(key))}
    others = [key for key in keys if key not in prefixed and not _CONVENTIONAL.match(key)]
    return (
        list(prefixed.items()),
        others,
        any(key in names for key in keys for names in (_OBJECTS, *_NAMED.values())),
    )


def scores_of(nodes: Iterable[Node], deciding: list[Node]) -> tuple[Record, SourceVerdict | None]:
    """Each score by name, and their verdict. One on an inner span, such as a retrieval, gives none."""
    events = [(node, event) for node in nodes for name, event in node.span.events if name == SCORE]
    if not events:
        return {}, None
    scores: dict[str, Any] = {}
    verdicts: dict[str, SourceVerdict | None] = {}
    for node, event in sorted(events, key=lambda pair: (pair[0] in deciding, pair[1].get("event.time") or 0)):
        name = label(event, "gen_ai.evaluation.name") or "score"
        given = [event.get(f"gen_ai.evaluation.score.{key}") for key in ("label", "value")]
        scores[name] = given[0] if given[1] is None else given[1]
        if node in deciding:
            comment = label(event, "gen_ai.evaluation.explanation")
            note = f"{name}: {scores[name]}" + (f". {comment}" if comment else "")
            labels = (_label(name, one) for one in given if one is not None)
            said = next(filter(None, labels), None)
            verdicts[name] = (
                SourceVerdict(label=said, note=note, whole=bool(event.get("whole"))) if said else None
            )
    given_by = {name: verdict for name, verdict in verdicts.items() if verdict}
    if not given_by:
        return scores, None
    deciders = [verdict for verdict in given_by.values() if verdict.label == "bad"] or list(given_by.values())
    return scores, SourceVerdict(
        label=deciders[0].label,
        note="; ".join(verdict.note or "" for verdict in deciders),
        whole=all(verdict.whole for verdict in deciders),
        made_from=tuple(given_by),
    )


def _label(name: str, value: Any) -> str | None:
    verdict, as_merit = score_verdict(name, value), score_verdict("score", value)
    if verdict is None or as_merit is None:
        return None
    if verdict.label != as_merit.label:  # it names a fault, and lacking one doesn't make a turn good
        return verdict.label if verdict.label == "bad" else None
    if "rating" in name.lower() and value == 1 and value is not True:
        return None  # the best of 0 to 1, or the worst of 1 to 5
    return verdict.label if _MERIT.search(name) or _PLAINLY.search(str(value)) else None
