"""The limits on input and on a replay, which docs/limits.md lists. Smaller bounds stand beside their use."""

MB = 1024 * 1024

SUITE_BYTES = 64 * MB  # also config.json and baselines
TRACE_DOCUMENT_BYTES = 256 * MB  # one JSON document, or one line of JSON Lines
UNPACKED_BYTES = 8192 * MB  # one gzipped JSON Lines file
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
