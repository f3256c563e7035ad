"""What recording adds to a turn while the store is busy, and whether a killed process loses one.

    python benchmarks/recording.py [--seconds 30] [--traces 20000]

Eight processes record 20 turns a second each, beside four that search the whole store without a pause. Every
two seconds one of the twelve gets kill -9, and another starts. The targets are that no turn whose `record`
had returned is lost, and that the 99th percentile is within 3 times that on an idle store. For that, the
same twelve processes each have a store of their own, so that they compete for the processors alone. The first
row shows one process on an idle machine.
"""

import argparse
import itertools
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pepe_nb as pn
from pepe_nb.home import Home

RECORDERS, SEARCHERS, TURNS_A_SECOND, KILL_SECONDS, MOST_RATIO = 8, 4, 20, 2, 3


def record(home, log):
    """Each line of the log is a turn whose `record` has returned, and how long that took."""

    @pn.tool
    def find_order(number: int) -> dict:
        return {"number": number, "status": "packed", "items": ["a gift card"] * 10}

    ws = pn.Workspace(home)
    with Path(log).open("a", buffering=1) as returned:
        for number in itertools.count():
            start = time.perf_counter()
            with ws.record(f"Where is order {number}?", "live", session=f"{log} {number // 5}") as turn:
                turn.reply = f"It is {find_order(number)['status']}, and will leave today. " * 5
            returned.write(f"{turn.trace.id} {time.perf_counter() - start}\n")
            if not number:
                print(flush=True)
            time.sleep(random.expovariate(TURNS_A_SECOND))


def search(home, log):
    ws = pn.Workspace(home)
    with Path(log).open("a", buffering=1) as done:
        for number in itertools.count():
            ws.traces(search="absent")
            done.write("\n")
            if not number:
                print(flush=True)


def trial(folder, seconds, recorders, searchers, *, apart=False, kills=False):
    """Returns the turns' ids, their seconds once all had started, and the numbers of searches and kills."""
    numbers, chance = itertools.count(), random.Random(0)
    with ExitStack() as running:

        def start(place):
            job, home = jobs[place], folder / f"home{place if apart else 0}"
            if not home.exists():
                shutil.copytree(folder.parent / "full", home)
            command = [sys.executable, __file__, "--job", job, home, folder / f"{next(numbers)}.{job}"]
            process = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            running.callback(process.kill)
            return process

        jobs = ["search"] * searchers + ["record"] * recorders
        processes = list(map(start, range(len(jobs))))
        for process in processes:
            process.stdout.readline()
        before = {path: len(path.read_text().splitlines()) for path in folder.glob("*.*")}
        end, killed = time.monotonic() + seconds, 0
        while time.monotonic() < end:
            time.sleep(KILL_SECONDS)
            if kills:
                processes[place := chance.randrange(len(jobs))].kill()
                processes[place], killed = start(place), killed + 1
        if any(process.poll() is not None for process in processes):
            sys.exit("A process failed.")
    logs = {path: path.read_text().splitlines() for path in folder.glob("*.record")}
    ids = [line.split()[0] for lines in logs.values() for line in lines]
    times = [float(line.split()[1]) for path, lines in logs.items() for line in lines[before.get(path, 0) :]]
    searches = sum(len(path.read_text()) - before.get(path, 0) for path in folder.glob("*.search"))
    return ids, times, searches, killed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--traces", type=int, default=20_000, help="in the store at the start")
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        job, home, log = options.job
        return {"record": record, "search": search}[job](home, log)

    import pandas as pd  # not above, where each recorder would load it

    twelve = {"recorders": RECORDERS, "searchers": SEARCHERS, "kills": True}
    trials = {
        "one process": {"recorders": 1, "searchers": 0},
        "a store each": twelve | {"apart": True},
        "one store": twelve,
    }
    print(f"{os.cpu_count()} processors, {options.traces:,} traces")
    print(
        f"{'':20}{'turns':>7}{'lost':>6}{'twice':>7}{'searches':>10}{'kills':>7}{'median':>9}{'99th':>9} ms"
    )
    slow, wrong = [], 0
    with tempfile.TemporaryDirectory() as scratch:
        full = Path(scratch, "full")
        Home(full).traces.add(
            pn.Trace(prompt=f"Where is order {n}?", reply=f"Order {n} is on its way. " * 20)
            for n in range(options.traces)
        )
        for name, settings in trials.items():
            folder = Path(scratch, name)
            ids, times, searches, kills = trial(folder, options.seconds, **settings)
            listed = pd.concat(pn.Workspace(home).traces(agent="live") for home in folder.glob("home*"))
            lost = len(set(ids) - set(listed.id))
            twice = sum(
                count > 1 for count in Counter(zip(listed.session, listed.prompt, strict=True)).values()
            )
            median, worst = (1000 * statistics.quantiles(times, n=100)[place] for place in (49, 98))
            print(f"{name:20}{len(ids):7,}{lost:6}{twice:7}{searches:10,}{kills:7}{median:9.2f}{worst:9.2f}")
            slow.append(worst)
            wrong += lost + twice
    alone, idle, shared = slow
    print(f"The 99th percentile is {shared / idle:.1f} × that on an idle store.")
    print(f"It is {shared / alone:.1f} × that of one process on an idle machine.")
    return "Missed a target." if wrong or shared > MOST_RATIO * idle else 0


if __name__ == "__main__":
    sys.exit(main())
