"""How figures are written and coloured, the same in tables, charts and reports."""

import math

import numpy as np

from pepe_nb.analysis.table import is_missing

MISSING = "–"
INK = "#1c2430"
# Orange to blue, which every common colour blindness keeps apart; all light enough for dark text.
_SCALE = ((236, 150, 84), (247, 244, 236), (116, 173, 219))


def percent(rate: float | None, digits: int = 0) -> str:
    """A rate that never rounds to 100% or 0% unless it is exactly that."""
    if rate is None or is_missing(rate):
        return MISSING
    # The nudge rounds halves up, whichever side of them float error left the rate.
    shown, step = round(100 * rate + 1e-9, digits), 10**-digits
    if shown == 100 and rate < 1:
        return f">{100 - step:g}%"
    return f"<{step:g}%" if shown == 0 and rate > 0 else f"{shown:g}%"


def points(gap: float | None) -> str:
    """A difference of rates, in signed percentage points."""
    if gap is None:
        return MISSING
    return f"{100 * gap * (1 + 1e-9):+.{1 if abs(gap) < 0.01 else 0}f}".replace("-", "−") if gap else "0"


def dollars(value: float | None) -> str:
    if value is None:
        return MISSING
    whole, _, cents = _rounded(value).partition(".")
    return f"${whole}.{cents:0<2}" if cents else f"${whole}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    return f"{_rounded(seconds * 1000)} ms" if 0 < seconds < 0.1 else f"{_rounded(seconds)} s"


def number(value: float | None) -> str:
    return MISSING if value is None else ("−" if value < 0 else "") + _rounded(abs(value))


def count(value: int | None) -> str:
    return MISSING if value is None else f"{value:,}"


def p_value(value: float | None) -> str:
    if value is None:
        return MISSING
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def rate_colour(rate: float) -> str:
    channels = (np.interp(rate, (0, 0.5, 1), stops) for stops in zip(*_SCALE, strict=True))
    return "#" + "".join(f"{round(channel):02x}" for channel in channels)


def _rounded(value: float) -> str:
    """About three digits, never in exponent form."""
    decimals = max(0, 2 - math.floor(math.log10(value))) if 0 < value < math.inf else 0
    digits = f"{value:,.{decimals}f}"
    return digits.rstrip("0").rstrip(".") if decimals else digits
