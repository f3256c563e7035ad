import pytest


def test_a_recorded_turn_is_priced_by_request_with_its_cache_writes(ws):
    def response(block, stop, **usage):
        said = {"type": "message", "role": "assistant", "model": "claude-sonnet-4-5", "content": [block]}
        return said | {"stop_reason": stop, "usage": {"input_tokens": 0, "output_tokens": 0} | usage}

    use = {"type": "tool_use", "id": "t", "name": "read", "input": {}}
    with ws.record("When?") as turn:
        turn.reply = [
            response(use, "tool_use", cache_creation_input_tokens=120_000),
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "May"}]},
            response({"type": "text", "text": "May."}, "end_turn", cache_read_input_tokens=120_000),
        ]
    assert ws.trace(turn.trace.id).cost == pytest.approx(0.12 * 3.75 + 0.12 * 0.3)
