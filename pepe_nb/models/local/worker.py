"""The child process that runs llama.cpp's server.

Its settings come as one line of JSON on standard input, which keeps the key out of the process list.
It prints its address when the model has loaded, and exits when standard input closes, as it does however
the parent ends.
"""

import json
import os
import sys
import threading
from typing import Any


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()
    # Only the address may reach the parent's pipe: nobody reads it afterwards, so a log would fill it.
    with os.fdopen(os.dup(1), "w") as parent:
        os.dup2(2, 1)
        server = _start(settings)
        parent.write(f"{server.listening_address}\n")
    watcher.join()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _start(settings: dict[str, Any]) -> Any:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.chat_template = settings["template"]
    params.use_jinja = True
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["key"]]
    params.ui = False
    params.verbosity = 2  # warnings and errors
    params.n_ctx = settings["context"]
    params.n_parallel = 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
    params.cache_idle_slots = False
    params.cache_ram_mib = 0
    # The weights are repacked for the CPU, so mapping the file would hold them in memory twice.
    params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    # With flash attention, an answer depends on how much of the prompt was cached.
    params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    try:
        return xllamacpp.Server(params)
    except RuntimeError:
        sys.exit(1)  # llama.cpp has logged the cause, which a traceback would bury


def _threads() -> int:
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    if chosen.isdecimal() and int(chosen):
        return int(chosen)
    # Threads wait for each other at every layer, so more than there are free cores is far slower.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores, 4), min(cores // 2, 16))


if __name__ == "__main__":
    main()
