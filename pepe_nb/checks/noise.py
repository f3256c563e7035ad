"""How many failures that passed when tried again may be put down to noise."""

from collections.abc import Mapping, Sequence
from typing import Any

_SLIP_RATE = 0.05  # the share of failed tries that is noise, where nothing shows that the agent is steadier
_ALPHA = 0.05
# A baseline is kept for many runs, and often because it was a good one, so it must leave little doubt.
_SURE = 0.999


def beyond_noise(results: Sequence[Mapping[str, Any]], earlier: Sequence[bool] = ()) -> bool:
    """Whether more of one agent's results passed only when tried again than noise explains.

    Each was tried until it passed, so the number of failed tries is negative binomial.

    Args:
        earlier: Whether each try passed in the baseline, which may show that the agent slips more rarely.
    """
    flaky = [row for row in results if row.get("flaky")]
    if not flaky:
        return False
    from scipy.stats import beta, nbinom

    rate = _SLIP_RATE
    if any(earlier):
        rate = min(rate, beta.ppf(_SURE, len(earlier) - sum(earlier) + 1, sum(earlier)))
    passes = len(flaky) + sum(row["status"] == "passed" for row in results)
    slips = sum(1 + row.get("retries", []).count("failed") for row in flaky)
    return bool(round(nbinom.sf(slips - 1, passes, 1 - rate), 12) < _ALPHA)
