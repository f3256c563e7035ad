"""Calls that need no recording: a thought, a sum, and a hand-over to a person."""

import ast
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pepe_nb.traces.step import Step

ARITHMETIC = re.compile(r"[\d\s.()]*\d[\s)]*(?:[+*]| [-/] )[-+*/\d\s.()]+")
_THINKS = re.compile(r"(?:.*[_.])?(?:think|thinking|thought|reflect|scratchpad)(?:_tool)?", re.IGNORECASE)
_HANDS_OVER = re.compile(
    r"(?!get|list|search|find|read|fetch|look|check).*(?:hand.?(?:off|over)|escalat|hang.?up"
    r"|(?:transfer|connect|forward|route|call|request|contact|talk|speak)"
    r".*(?:human|agent|operator|person|support|supervisor|specialist)"
    r"|(?:end|close|transfer).?(?:call|chat|conversation))",
    re.IGNORECASE,
)
_CALCULATES = re.compile(r"calc|math|arithmetic", re.IGNORECASE)
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
}


def needs_no_recording(name: str | None) -> bool:
    return hands_over(name) or bool(_THINKS.fullmatch(name or ""))


def hands_over(name: str | None) -> bool:
    """Whether a tool passes the conversation on to a person, or ends it."""
    return bool(_HANDS_OVER.match(name or ""))


def worked_out(call: Step) -> str | None:
    """The result of a thought or a calculator's sum. Neither tells the model anything of the world."""
    if _THINKS.fullmatch(call.name or ""):
        return ""
    if _CALCULATES.search(call.name or "") and is_a_sum(call.args) and len(call.args) == 1:
        with suppress(SyntaxError, ArithmeticError, LookupError, RecursionError):
            return f"{_value(ast.parse(str(*call.args.values()).strip(), mode='eval').body):.15g}"
    return None


def is_a_sum(args: Any) -> bool:
    values = list(args.values()) if isinstance(args, dict) else []
    return bool(values) and all(isinstance(value, str) and ARITHMETIC.fullmatch(value) for value in values)


def _value(node: ast.expr) -> float:
    """Raises KeyError for anything but the four operations."""
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left), _value(node.right))
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_value(node.operand))
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return node.value
    raise KeyError(node)
