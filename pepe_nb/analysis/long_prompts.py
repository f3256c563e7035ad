"""Writing a long system prompt once in a file of results, and restoring it on the way back."""

import re

import pandas as pd

from pepe_nb.jsonio import digest
from pepe_nb.text import clean

_LONG = 200
_REFERENCE = re.compile(r"\(as in an earlier row: \w+\)")


def once(table: pd.DataFrame) -> pd.DataFrame:
    """The results with each repeat of a long prompt replaced by a short reference to it."""
    if not {"system_prompt", "passed"} <= set(table):
        return table
    prompts = table["system_prompt"].astype(object)
    references = prompts.map(_references(table))
    return table.assign(system_prompt=prompts.mask(references.notna() & references.duplicated(), references))


def restored(table: pd.DataFrame) -> pd.DataFrame:
    """Undo `once`. A reference whose prompt was cut from the file becomes unknown."""
    if "system_prompt" not in table:
        return table
    prompts = {reference: prompt for prompt, reference in _references(table).items()}
    cells = [
        prompts.get(cell) if isinstance(cell, str) and _REFERENCE.fullmatch(cell) else cell
        for cell in table["system_prompt"]
    ]
    return table.assign(system_prompt=pd.Series(cells, table.index, object))


def _references(table: pd.DataFrame) -> dict[str, str]:
    long = {cell for cell in table["system_prompt"] if isinstance(cell, str) and len(cell) > _LONG}
    return {prompt: f"(as in an earlier row: {digest(clean(prompt))})" for prompt in long}
