"""Shorthand for replaying a case or two through the public API."""

import warnings

import pepe_nb as pn


def run(ws, agent, *cases, **options):
    """Run these cases, given as dicts, with warnings kept quiet. With none, run one that wants a reply."""
    cases = cases or [{"expect": {"not_contains": ["never said"]}}]
    ws.save_cases("s", [{"name": f"c{n}", "prompt": f"Q{n}"} | case for n, case in enumerate(cases)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pn.PepeWarning)
        return ws.run("s", agent=agent, progress=False, **options)


def result(ws, agent, expect, case=None, **options):
    """The one row of a one-case run."""
    return run(ws, agent, {"expect": expect} | (case or {}), **options).iloc[0]
