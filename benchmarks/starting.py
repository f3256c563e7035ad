"""How long a new process takes to start, and what each notebook needs to run.

python benchmarks/starting.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"
STARTS = {
    "import pepe_nb": (["-c", "import pepe_nb"], 0.3),
    "pepe-nb --help": (["-m", "pepe_nb", "--help"], 0.5),
    "pepe-nb eval list": (["-m", "pepe_nb", "eval", "list", "--home", "."], 0.5),
}


def measure(folder, *arguments):
    """Wall seconds, and peak MB of the process or its largest child, such as a kernel."""
    began = time.perf_counter()
    child = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed.")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main(folder):
    def median(arguments):
        return statistics.median(measure(folder, *arguments)[0] for _ in range(9))

    bare = median(["-c", "pass"])
    for name, (arguments, target) in STARTS.items():
        seconds = median(arguments)
        print(f"{name:<28}{seconds:5.2f} s, {seconds / bare:4.1f} × a bare Python (target: {target} s)")
    for notebook in sorted(NOTEBOOKS.glob("*.ipynb")):
        copy = Path(folder, notebook.name)
        copy.write_bytes(notebook.read_bytes())
        seconds, peak = measure(folder, NOTEBOOKS / "refresh.py", copy)
        print(f"{notebook.name:<28}{seconds:5.1f} s, {peak:.0f} MB (target: 60 s, 1,000 MB)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
