"""Intervals and tests in which the case is the unit. docs/analysis.md gives the methods."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]

ALPHA = 0.05
_POWER = 0.8
_quantile = NormalDist().inv_cdf
_Z = _quantile(1 - ALPHA / 2)
# Gaps are counted in 120ths, which is exact for the usual numbers of repeats.
_GRID = 120


def wilson(rate: Floats, cases: Floats) -> tuple[Floats, Floats]:
    """Wilson's interval. scipy's takes whole counts only, and a case with repeats can pass in part."""
    centre = rate + _Z**2 / (2 * cases)
    margin = _Z * np.sqrt(rate * (1 - rate) / cases + _Z**2 / (4 * cases**2))
    scale = 1 + _Z**2 / cases
    return np.clip((centre - margin) / scale, 0, rate), np.clip((centre + margin) / scale, rate, 1)


def paired_test(gaps: Floats) -> tuple[float, float, float]:
    """The interval for the mean of per-case gaps, and the p-value for there being no gap.

    The interval is Student's, after adding a win and a loss as large as the largest seen, which is Bonett
    and Price's adjustment for paired proportions carried over to repeats.
    """
    from scipy import special

    largest = np.abs(gaps).max() or 1.0
    padded = np.append(gaps, [largest, -largest])
    mean, error, freedom = padded.mean(), padded.std() / math.sqrt(len(padded)), len(padded) - 1
    margin = special.stdtrit(freedom, 1 - ALPHA / 2) * error
    p_value = sign_flip_test(gaps)
    if not np.isin(np.abs(gaps), (0, largest)).all():
        # Gaps of mixed sizes can pass the exact test while the interval holds zero. A verdict needs both.
        p_value = max(p_value, 2 * special.stdtr(freedom, -abs(mean) / error))
    return max(-1.0, mean - margin), min(1.0, mean + margin), p_value


def sign_flip_test(gaps: Floats) -> float:
    """The exact two-sided p-value for "each gap could as well have had the other sign".

    When all gaps are the same size, as with one repeat, this is McNemar's exact test.
    """
    from scipy import special

    gaps = gaps[gaps != 0]
    if not len(gaps):
        return 1.0
    sizes = np.maximum(1, np.rint(np.abs(gaps) * _GRID)).astype(np.int64)
    sizes //= np.gcd.reduce(sizes)
    if sizes.max() == 1:
        fewer = min((gaps > 0).sum(), (gaps < 0).sum())
        return min(1.0, 2 * float(special.bdtr(fewer, len(gaps), 0.5)))
    # The winning gaps' total is a sum of coin flips, so its Fourier transform is the product of theirs.
    totals = int(sizes.sum()) + 1
    turn = np.exp(-2j * np.pi * np.fft.rfftfreq(totals))
    flips = zip(*np.unique(sizes, return_counts=True), strict=True)
    chances = np.fft.irfft(math.prod(((1 + turn**size) / 2) ** count for size, count in flips), totals)
    smaller = min(sizes[gaps > 0].sum(), sizes[gaps < 0].sum())
    return float(np.clip(2 * chances[: smaller + 1].sum(), 1e-12, 1))


def holm(p_values: Floats) -> Floats:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def cases_needed(gaps: Floats, comparisons: int) -> int:
    """About how many cases in all would show a gap of the size seen, four times in five.

    Connor's formula with a continuity correction. A tie is planned as a gap of one case.
    """
    gap = abs(round(gaps.mean(), 12)) or 1 / len(gaps)
    square = max((gaps**2).mean(), gap**2 if gaps.any() else gap)
    spread = math.sqrt(max(square - gap**2, 0))
    z = _quantile(1 - ALPHA / comparisons / 2)
    needed = ((z * math.sqrt(square) + _quantile(_POWER) * spread) / gap) ** 2
    needed = max(needed + 2 * (np.abs(gaps).max() or 1) / gap, len(gaps) + 1)
    step = 10 ** max(0, len(str(math.ceil(needed))) - 2)  # two digits are all that it deserves
    return int(math.ceil(needed / step) * step)
