import re
import runpy
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parents[2]


def examples(page, language):
    """The page's fenced blocks in this language."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def reference():
    """What docs/make_reference.py defines."""
    return SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "make_reference.py")))
