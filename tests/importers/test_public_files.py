"""Real trace files from many frameworks, against values computed apart from pepe_nb."""

import json
import warnings

import pytest

from pepe_nb.importers.reader import read_traces
from pepe_nb.notes import PepeWarning

SOURCES = {
    "anthropic": "anthropic",
    "openai_chat": "openai",
    "otel_genai": "otel",
    "openinference": "openinference",
    "langfuse": "langfuse",
    "langsmith": "langsmith",
}


@pytest.mark.parametrize("folder", SOURCES)
def test_every_run_matches(shared, folder):
    root = shared / "traces" / folder
    for name, expected in json.loads((root / "expected.json").read_bytes()).items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", PepeWarning)
            traces = list(read_traces(root / name))
        assert bool(caught) == ("autogen" in name), name
        assert len(traces) == expected["run_count"], name
        for trace, run in zip(traces, expected["runs"], strict=True):
            assert (trace.prompt, trace.tools, trace.reply) == (run["prompt"], run["tools"], run["reply"]), (
                name
            )
            is_bad = trace.verdict.label == "bad" if "reward" in trace.meta else trace.outcome == "error"
            assert is_bad == (run["status"] == "failed"), name
            assert trace.source == SOURCES[folder], name
            outer = [step.name for step in trace.calls if not step.nested]
            assert outer == run.get("top_level_tools", run["tools"]), name
            if "turn" not in run:
                assert trace.id == str(run["id"]), name
