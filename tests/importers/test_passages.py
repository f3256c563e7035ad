"""Retrieved passages are a lookup's result, whatever holds them."""

import json

import numpy as np
import pandas as pd
import pytest
from support.traffic import chat

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("error::pepe_nb.notes.PepeWarning")
PASSAGES = ["The pool opens at 7.", "It's shut on Mondays."]
TRACE = "5b8aa5a2d2c872e8321cf37308d69df2"


def retrieved(trace):
    steps = [step for step in trace.steps if step.name == "retrieval"]
    assert (trace.tools, trace.tool_kinds) == ([], {"retrieval": "lookup"})
    return [step.text.split("\n\n") for step in steps]


@pytest.mark.parametrize("header", ["contexts", "retrieved_contexts", "Retrieval Context"])
@pytest.mark.parametrize("cell", [PASSAGES, json.dumps(PASSAGES), str(PASSAGES), str(np.array(PASSAGES))])
def test_a_column_of_them(header, cell):
    frame = pd.DataFrame({"user_input": ["When?"], "response": "At 7.", header: [cell], "reference": "7"})
    (trace,) = pn.read_traces(frame)
    assert (trace.prompt, retrieved(trace), trace.meta) == ("When?", [PASSAGES], {"reference": "7"})


def test_a_cell_that_is_one_passage():
    frame = pd.DataFrame({"prompt": ["When?"], "reply": "At 7.", "found": "[1] At 7, daily"})
    assert retrieved(next(pn.read_traces(frame, columns={"contexts": "found"}))) == [["[1] At 7, daily"]]


def test_a_ragas_conversation(read):
    said = [
        {"type": "human", "content": "When?"},
        {"type": "ai", "content": "", "tool_calls": [{"name": "f", "args": {}}]},
    ]
    said += [{"type": "tool", "content": "7"}, {"type": "ai", "content": "At 7."}]
    (trace,) = read({"user_input": said, "reference": "7"})
    assert (trace.prompt, trace.calls[0].text, trace.reply) == ("When?", "7", "At 7.")


def test_beside_a_chats_messages(read):
    assert retrieved(read({"messages": chat("When?", "At 7."), "contexts": PASSAGES})[0]) == [PASSAGES]


DOCUMENTS = [{"page_content": text, "metadata": {"page": 1}} for text in PASSAGES]
RETRIEVERS = {
    "openinference": {"openinference.span.kind": "RETRIEVER"}
    | {f"retrieval.documents.{n}.document.content": text for n, text in enumerate(PASSAGES)},
    "genai": {
        "gen_ai.operation.name": "retrieval",
        "gen_ai.retrieval.documents": json.dumps([{"id": 1, "content": text} for text in PASSAGES]),
    },
    "langsmith": {"langsmith.span.kind": "retriever", "output.value": json.dumps({"documents": DOCUMENTS})},
    "langfuse": {
        "langfuse.observation.type": "retriever",
        "langfuse.observation.output": json.dumps(PASSAGES),
    },
    "mlflow": {"mlflow.spanType": '"RETRIEVER"', "mlflow.spanOutputs": json.dumps(DOCUMENTS)},
}


@pytest.mark.parametrize("convention", RETRIEVERS)
def test_a_retrievers_span_counts_once_and_grounds_the_reply(read, convention):
    agent = {"gen_ai.operation.name": "invoke_agent", "input.value": "When?", "output.value": "At 7."}
    tree = [("a", None, agent), ("b", "a", RETRIEVERS[convention]), ("c", "b", RETRIEVERS[convention])]
    (trace,) = read(
        *(
            {"trace_id": TRACE, "span_id": key, "parent_id": parent, "attributes": about}
            for key, parent, about in tree
        )
    )
    assert (retrieved(trace), trace.reply) == ([PASSAGES], "At 7.")
    assert PASSAGES[0] in str(trace) and "opens at 7" in trace._repr_html_()
