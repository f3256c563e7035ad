"""Reasoning that a model writes into its reply, between tags."""

import re

_THINKING = re.compile(r"\A\s*(?:<(think|thinking|thought)>.*?(?:</\1>|\Z)\s*)+", re.DOTALL)
# A closing tag that the reply only quotes or talks about ends nothing.
_END = re.compile(r"(?<![`'\" ])</think>|(?<= )</think>(?=\n)")


def without_thinking(text: str) -> str:
    """The reply alone."""
    if "<th" not in text and "</think>" not in text:
        return text
    end = _END.search(text)
    if end and "<think>" not in text[: end.start()]:  # the chat template had already opened the tag
        return text[end.end() :].lstrip()
    return _THINKING.sub("", text)
