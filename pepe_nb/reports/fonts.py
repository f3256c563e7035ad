"""Fonts for the characters that matplotlib's own font lacks, such as Japanese."""

from collections.abc import Iterator
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from pepe_nb.notes import Note, warn


def cover(chart: Figure) -> None:
    """Let the chart's texts fall back on installed fonts, or warn if none has their characters."""
    texts = [text for text in chart.findobj(Text) if not text.get_text().isascii()]
    wanted = frozenset(ord(char) for text in texts for char in text.get_text() if char.isprintable())
    families, missing = _fallbacks(wanted, font_manager.findfont(font_manager.FontProperties()))
    for text in texts:
        text.set_fontfamily([*text.get_fontfamily(), *families])
    if missing:
        warn([Note("no_font", "".join(map(chr, sorted(missing)[:8])))])


@cache
def _fallbacks(wanted: frozenset[int], default: str) -> tuple[list[str], set[int]]:
    missing, families = set(wanted - FT2Font(default).get_charmap().keys()), []
    for path, font in _installed() if missing else ():
        if found := {code for code in missing if font.get_char_index(code)}:
            if font.family_name not in font_manager.get_font_names():
                font_manager.fontManager.addfont(path)  # installed since matplotlib made its list
            families.append(font.family_name)
            if not (missing := missing - found):
                break
    return families, missing


def _installed() -> Iterator[tuple[str, FT2Font]]:
    """The system's fonts that can be drawn at any size, plain sans-serif ones first."""
    paths = font_manager.findSystemFonts()
    for path in sorted(paths, key=lambda path: ("Sans" not in path, "Regular" not in path, path)):
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):  # unreadable, or a bitmap font such as colour emoji
            continue
        if font.scalable and not font.family_name.replace(" ", "").endswith("LastResort"):
            yield path, font
