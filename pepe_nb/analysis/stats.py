"""Intervals and tests in which the case is the unit. docs/reference/methods.md gives the methods."""

import math
from collections.abc import Mapping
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


def mean_interval(values: Floats, *, scored: bool = False) -> tuple[float, float]:
    """Student's interval, stretched on the side of a long tail by Hall's correction for skew.

    Args:
        values: One for each case. A single one has no interval.
        scored: They are a check's scores, so if all are from 0 to 1, no others are possible.
    """
    from scipy import special

    cases = len(values)
    if cases < 2:
        return math.nan, math.nan
    mean, spread = values.mean(), values.std(ddof=1)
    t = special.stdtrit(cases - 1, 1 - ALPHA / 2)
    reach = np.array([-t, t])
    skew = ((values - mean) ** 3).mean() / spread**3 if spread > 1e-12 * abs(mean) else 0
    if abs(bend := skew / (6 * math.sqrt(cases))) > 1e-9:
        reach = np.append(reach, (np.cbrt(1 + 6 * bend * (reach - bend)) - 1) / (2 * bend))
    low, high = (mean - extreme(reach) * spread / math.sqrt(cases) for extreme in (np.max, np.min))
    if scored and values.min() >= 0 and values.max() <= 1:
        if 2 * np.unique(values, return_counts=True)[1].max() > cases:
            # Mostly one score: the spread says little, and this share of unlike cases could have been missed.
            missed = 1 - (ALPHA / 2) ** (1 / cases)
            low, high = min(low, mean * (1 - missed)), max(high, mean + (1 - mean) * missed)
        high = min(high, 1.0)
    else:  # a small sample often lacks the tail, and then shows no skew: allow for two more like its largest
        high += 2 * (values.max() - mean) / cases
    return float(max(low, 0) if values.min() >= 0 else low), float(high)


def paired_test(gaps: Floats) -> tuple[float, float, float]:
    """The interval for the mean of per-case gaps in pass rate, and the p-value for there being no gap."""
    low, high, p_value = _paired(gaps)
    return max(-1.0, low), min(1.0, high), p_value


def paired_means(gaps: Floats, largest_value: float) -> tuple[float, float, float]:
    """`paired_test` for gaps in any unit. Where all are zero, a gap as large as a value is allowed for."""
    unit = np.abs(gaps).max() or largest_value
    low, high, p_value = _paired(gaps / (unit or 1))
    return low * unit, high * unit, p_value


def _paired(gaps: Floats) -> tuple[float, float, float]:
    """Student's interval after adding a win and a loss as large as the largest seen, and the exact test.

    That is Bonett and Price's adjustment for paired proportions, carried over to gaps of any size.
    """
    from scipy import special

    largest = np.abs(gaps).max() or 1.0
    padded = np.append(gaps, [largest, -largest])
    mean, error, freedom = padded.mean(), padded.std() / math.sqrt(len(padded)), len(padded) - 1
    margin = special.stdtrit(freedom, 1 - ALPHA / 2) * error
    low, high, p_value = float(mean - margin), float(mean + margin), sign_flip_test(gaps)
    # The two can disagree near the edge, and then the more cautious one speaks for both.
    if not np.isin(np.abs(gaps), (0, largest)).all():
        p_value = max(p_value, 2 * special.stdtr(freedom, -abs(mean) / error))
    return (low, high, p_value) if p_value < ALPHA else (min(low, 0.0), max(high, 0.0), p_value)


def unpaired_rates(ours: Floats, theirs: Floats) -> tuple[float, float, float]:
    """Newcombe's interval for the gap between two groups' pass rates, and Fisher's exact p-value."""
    from scipy.stats import fisher_exact

    rates, sizes = np.array([ours.mean(), theirs.mean()]), np.array([len(ours), len(theirs)])
    low, high = wilson(rates, sizes)
    gap, passes = rates[0] - rates[1], np.rint(rates * sizes).astype(int)
    down = math.hypot(rates[0] - low[0], high[1] - rates[1])
    up = math.hypot(high[0] - rates[0], rates[1] - low[1])
    return gap - down, gap + up, float(fisher_exact([passes, sizes - passes]).pvalue)


def unpaired_means(ours: Floats, theirs: Floats) -> tuple[float, float, float]:
    """Welch's interval and test."""
    from scipy.stats import t as student

    spreads = np.array([side.var(ddof=1) / len(side) for side in (ours, theirs)])
    if not spreads.sum():
        return -math.inf, math.inf, 1.0  # with no spread to go by, nothing is known
    freedom = spreads.sum() ** 2 / (spreads**2 / [len(ours) - 1, len(theirs) - 1]).sum()
    gap, error = ours.mean() - theirs.mean(), math.sqrt(spreads.sum())
    reach = student.ppf(1 - ALPHA / 2, freedom) * error
    return gap - reach, gap + reach, float(2 * student.sf(abs(gap) / error, freedom))


def verdict(figures: Mapping[str, Any], p_value: float, sign: int, margin: float | None) -> str:
    """What a gap's `delta`, `ci_low` and `ci_high` mean. `sign` is 1 where more is better."""
    clear = p_value < ALPHA
    if clear and figures["delta"] * sign > 0:
        return "better"
    worst = min(figures["ci_low"] * sign, figures["ci_high"] * sign)
    if margin is not None and worst >= -margin:
        return "as good"
    return "worse" if clear else "inconclusive"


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
    return _roughly(max(needed + 2 * (np.abs(gaps).max() or 1) / gap, len(gaps) + 1))


def cases_for_margin(gaps: Floats, margin: float, half_width: float) -> int:
    """About how many cases in all would rule out a loss beyond the margin, four times in five."""
    room = margin + gaps.mean()
    if gaps.any():
        needed = ((_Z + _quantile(_POWER)) * gaps.std() / room) ** 2 + 3 * np.abs(gaps).max() / room
    else:  # a tie's interval narrows in step with the number of cases
        needed = (len(gaps) + 2) * half_width / room
    return _roughly(max(needed, len(gaps) + 1))


def _roughly(needed: float) -> int:
    step = 10 ** max(0, len(str(math.ceil(needed))) - 2)  # two digits are all that it deserves
    return int(math.ceil(needed / step) * step)
