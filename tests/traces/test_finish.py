from typing import get_args

import pytest

from pepe_nb.traces.finish import finish_problem


def test_of_all_that_the_sdks_name_only_these_mean_success():
    from anthropic.types import StopReason
    from anthropic.types.beta import BetaStopReason
    from openai.types.chat.chat_completion import Choice
    from openai.types.responses import ResponseStatus

    types = (StopReason, BetaStopReason, ResponseStatus, Choice.model_fields["finish_reason"].annotation)
    named = {reason for each in types for reason in get_args(each)}
    assert {reason for reason in named if not finish_problem(reason)} == {
        *("end_turn", "stop_sequence", "tool_use"),
        *("stop", "tool_calls", "function_call", "completed"),
    }


@pytest.mark.parametrize("reason", [None, "", "null", "STOP", "FinishReason.STOP", "endTurn", "tool-calls"])
def test_no_reason_or_another_spelling_of_success_is_fine(reason):
    assert finish_problem(reason) is None


@pytest.mark.parametrize(
    "reason", ["timeout", "cancelled", "BLOCKLIST", "OTHER", "stop: length", "FINISH_REASON_UNSPECIFIED", "?"]
)
def test_any_other_is_a_problem_that_names_it(reason):
    assert reason in finish_problem(reason)
