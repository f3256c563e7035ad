"""The limits on input and on a replay, which docs/reference/limits.md lists. Lesser ones are by their use."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

MB = 1024 * 1024

SUITE_BYTES = 64 * MB  # also config.json and baselines
TRACE_DOCUMENT_BYTES = 256 * MB  # one JSON document, or one line of JSON Lines
UNPACKED_BYTES = 8192 * MB  # one compressed JSON Lines file
JSON_DEPTH = 200
RESPONSE_BYTES = 16 * MB  # one answer from a model or a Pepe server
TOOL_OUTPUT_CHARS = 100_000
FETCH_BYTES = 2 * MB
WORKSPACE_BYTES = 512 * MB  # the throwaway copy of an agent's files
MOST_STEPS = 1000  # the highest max_iterations
CALLS_PER_STEP = 128
CASE_SECONDS = 180.0
SHELL_SECONDS = 60.0
REGEX_SECONDS = 5.0
RETRY_WAIT_SECONDS = 120.0


@contextmanager
def few_collections(objects: int) -> Iterator[None]:
    """Look for garbage only after this many new objects. At the usual pace that takes a sixth of the time."""
    usual = gc.get_threshold()[0]
    if raised := 0 < usual < 5_000:  # not if it is off, or another call has seen to it
        gc.set_threshold(objects)
    try:
        yield
    finally:
        if raised:
            gc.set_threshold(usual)
