"""Users' and models' text as HTML: Markdown, JSON trees and search hits. None of it loads or runs."""

import html
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from pepe_nb.jsonio import try_json
from pepe_nb.text import plural, printable, shorten, to_html

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_MARKDOWN_CHARS = 50_000  # a longer text is a document or a log, and shows as it is
_FOLD_CHARS, _FOLD_LINES = 600, 10
_OPEN_LEAVES = 12  # a branch with no more values than this starts unfolded
_GROUP = 100  # items of a long list that fold together
_LINE_CHARS = 56
_DEEPEST = 40
_TAG = re.compile("(<[^>]*>)")


def markdown_html(text: str) -> str:
    """A message. Raw HTML stays text, an image is its description, and a link shows where it leads."""
    if len(text) > _MARKDOWN_CHARS or _structure(text) is not None:
        return value_html(text, unfolded=True)
    return f'<div class="pn-md">{_markdown().render(printable(text))}</div>'


def value_html(value: Any, *, unfolded: bool = False) -> str:
    """A tool's arguments or result: a tree if it is JSON, else text that folds when long."""
    tree = _structure(value) if isinstance(value, str) else value
    if isinstance(tree, dict | list) and tree:
        whole = unfolded or _is_small(tree)
        return f'<div class="pn-tree">{_children(tree, 1) if whole else _branch("", tree, 0)}</div>'
    return _folded(value if isinstance(value, str) else _scalar(value))


def arguments_html(args: Mapping[str, Any], wrong: Mapping[str, str]) -> str:
    """A call's arguments, with a remark under each that was wrong or is missing."""
    parts = []
    for key in {**args, **wrong}:
        missing = f'<div><span class="pn-key">{to_html(key)}</span> is missing</div>'
        node = _node(key, args[key], 1) if key in args else missing
        if key in wrong:
            node = f'<div class="pn-wrong">{node}<b>✗ {to_html(wrong[key])}</b></div>'
        parts.append(node)
    return f'<div class="pn-tree">{"".join(parts)}</div>'


def hit_pattern(words: Iterable[str]) -> re.Pattern[str] | None:
    """What finds these words, or starts of words, in any letter case."""
    wanted = sorted({word for word in words if word}, key=len, reverse=True)
    return re.compile(f"(?<![a-z0-9])({'|'.join(map(re.escape, wanted))})", re.IGNORECASE) if wanted else None


def with_hits(page: str, words: Iterable[str]) -> str:
    """HTML of ours with these words marked."""
    if not (pattern := hit_pattern(words)):
        return page

    def marked(text: str) -> str:
        pieces = map(html.escape, pattern.split(html.unescape(text)))
        return "".join(f"<mark>{piece}</mark>" if index % 2 else piece for index, piece in enumerate(pieces))

    return "".join(part if part.startswith("<") else marked(part) for part in _TAG.split(page))


@cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    def image(renderer: Any, tokens: Sequence[Any], index: int, *_: Any) -> str:
        token = tokens[index]
        return (
            f'<span class="pn-aside">[image: {to_html(token.content)} {to_html(token.attrs["src"])}]</span>'
        )

    def link(renderer: Any, tokens: Sequence[Any], index: int, *_: Any) -> str:
        opening = next(token for token in reversed(tokens[:index]) if token.type == "link_open")
        address = (
            "" if opening.markup else f' <span class="pn-aside">({to_html(opening.attrs["href"])})</span>'
        )
        return f"</u>{address}"

    parser = MarkdownIt("js-default", {"breaks": True})  # tables on, raw HTML off
    parser.disable("reference")  # or a line such as "[1]: see above" would vanish
    parser.add_render_rule("image", image)
    parser.add_render_rule("link_open", lambda *_: "<u>")
    parser.add_render_rule("link_close", link)
    return parser


def _structure(text: str) -> Any:
    """The object or list that a text holds, if that is all it holds."""
    value = try_json(text) if text.lstrip()[:1] in ("{", "[") else None
    return value if isinstance(value, dict | list) else None


def _folded(text: str) -> str:
    start = "".join(text[:_FOLD_CHARS].splitlines(keepends=True)[:_FOLD_LINES])
    if len(text) - len(start) < 80:  # less than the fold itself would take
        return f'<div class="pn-raw">{to_html(text)}</div>'
    return (
        f'<div class="pn-raw">{to_html(start)}<details><summary>{len(text) - len(start):,} more characters'
        f"</summary>{to_html(text[len(start) :])}</details></div>"
    )


def _is_small(tree: Any) -> bool:
    waiting, seen = [tree], 0
    while waiting and seen <= _OPEN_LEAVES:
        node = waiting.pop()
        if isinstance(node, dict | list):
            seen += len(node)
            waiting.extend(node.values() if isinstance(node, dict) else node)
    return seen <= _OPEN_LEAVES


def _fits_a_line(tree: Any) -> bool:
    return len(tree) <= 4 and _is_small(tree) and len(_scalar(tree)) <= _LINE_CHARS


def _children(tree: Any, depth: int) -> str:
    items = list(tree.items() if isinstance(tree, dict) else enumerate(tree))
    nodes = [_node(key, value, depth) for key, value in items]
    if len(nodes) <= _GROUP:
        return "".join(nodes)
    return "".join(
        f"<details><summary>{start:,} to {min(start + _GROUP, len(nodes)) - 1:,}</summary>"
        f"{''.join(nodes[start : start + _GROUP])}</details>"
        for start in range(0, len(nodes), _GROUP)
    )


def _node(key: object, value: Any, depth: int) -> str:
    name = f'<span class="pn-key">{to_html(key)}:</span> '
    inner = _structure(value) if isinstance(value, str) else value  # tools often nest JSON as text
    if isinstance(inner, dict | list) and depth < _DEEPEST and not _fits_a_line(inner):
        return _branch(name, inner, depth)
    text = _scalar(value)
    if len(text) > _FOLD_CHARS:
        return f"<div>{name}{_folded(text)}</div>"
    tone = "pn-text" if isinstance(value, str | dict | list) else "pn-atom"
    return f'<div>{name}<span class="{tone}">{to_html(text)}</span></div>'


def _branch(name: str, tree: Any, depth: int) -> str:
    size = plural(len(tree), "field" if isinstance(tree, dict) else "item")
    return (
        f"<details{' open' * _is_small(tree)}><summary>{name}{size} "
        f'<span class="pn-peek">{to_html(shorten(_peek(tree), 140))}</span></summary>'
        f"{_children(tree, depth + 1)}</details>"
    )


def _peek(tree: Any, depth: int = 0) -> str:
    """The start of a branch, for its folded line."""
    if not isinstance(tree, dict | list):
        return _scalar(tree)[:60]
    if depth > 1:
        return "…"
    if isinstance(tree, list):
        return f"[{', '.join(_peek(item, depth + 1) for item in tree[:6])}{', …' * (len(tree) > 6)}]"
    pairs = (f"{key}: {_peek(item, depth + 1)}" for key, item in list(tree.items())[:6])
    return f"{{{', '.join(pairs)}{', …' * (len(tree) > 6)}}}"


def _scalar(value: Any) -> str:
    """Text keeps its quotes, so that "7" can be told from 7, and its line breaks."""
    return f'"{value}"' if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
