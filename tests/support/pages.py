import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def examples(page, language):
    """The page's fenced blocks in this language."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
