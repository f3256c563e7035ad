"""What a provider's reason for ending a reply means. Importing, recording and replay all ask here."""

_SUCCESS = {
    *("stop", "end_turn", "stop_sequence", "completed", "complete", "eos", "eos_token", "end", "finished"),
    *("tool_calls", "tool_call", "tool_use", "function_call"),
}
_UNFINISHED = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "incomplete"), "was cut off"),
    **dict.fromkeys(("model_context_window_exceeded", "pause_turn"), "was cut off"),
    **dict.fromkeys(("content_filter", "content_filtered", "refusal"), "was filtered"),
    **dict.fromkeys(("safety", "recitation", "prohibited_content", "guardrail_intervened"), "was filtered"),
    **dict.fromkeys(("error", "malformed_function_call"), "ended in an error"),
}


def finish_problem(reason: str | None) -> str | None:
    """What is wrong with a reply that ended so. Only no reason, or one known to mean success, is fine."""
    word = (reason or "").strip().lower().replace("-", "_")
    if not word or word in _SUCCESS:
        return None
    return f"the model's reply {_UNFINISHED.get(word, 'did not end normally')} ({reason})"
