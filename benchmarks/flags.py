"""How often each flag marks the bad and the good conversations of a benchmark.

    python benchmarks/flags.py [FOLDER]

FOLDER is that of agreement.py. Two broader rules that were dropped are measured too.
"""

import argparse
import csv
import re
import sys
import tempfile
from pathlib import Path

from scipy.stats import fisher_exact

import pepe_nb as pn
from pepe_nb.curation.flags import FLAGS

DATA = Path(__file__).resolve().parents[2] / "shared" / "conversations"
CANNOT = re.compile(
    r"\b(?:I|we)(?: (?:can ?not|can.t|won.t|will not)|(?:.m|.re| am| are) (?:unable|not able))\b"
)
NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
PRICE = re.compile(rf"\$ ?({NUMBER.pattern})")


def says_cannot(conversation):
    return any(CANNOT.search(turn.reply or "") for turn in conversation.turns)


def has_a_new_price(conversation):
    def numbers(pattern, *texts):
        return {float(digits.replace(",", "")) for text in texts for digits in pattern.findall(text or "")}

    known = numbers(NUMBER, conversation.system_prompt)
    for turn in conversation.turns:
        known |= numbers(NUMBER, turn.prompt, *(call.text for call in turn.calls))
        if numbers(PRICE, turn.reply) - known:
            return True
    return False


def measure(folder, home):
    """For each rule, the numbers of bad and of good conversations that it marks."""
    ws = pn.Workspace(home)
    ws.import_traces(folder / "airline.jsonl.gz")
    ws.mark_tools(lookups=["transfer_to_human_agents"])
    with (folder / "truth.csv").open(newline="") as file:
        good = {row["session_id"]: row["good"] == "1" for row in csv.DictReader(file)}
    table = ws.conversations(flags=True)
    wholes = [ws.conversation(key) for key in table.id]
    marks = {"all": [True] * len(table)} | {name: [name in row for row in table["flags"]] for name in FLAGS}
    marks["any flag"] = list(map(bool, table["flags"]))
    marks['dropped: "I can\'t" anywhere'] = list(map(says_cannot, wholes))
    marks["dropped: any price not shown"] = list(map(has_a_new_price, wholes))
    is_good = table.session.map(good)
    return {name: (int((~is_good)[rows].sum()), int(is_good[rows].sum())) for name, rows in marks.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=DATA)
    folder = parser.parse_args().folder
    if not (folder / "truth.csv").exists():
        sys.exit(f"There is no truth.csv in {folder}.")
    with tempfile.TemporaryDirectory() as home:
        counts = measure(folder, home)
    bads, goods = counts.pop("all")
    print(f"{'':<32}{f'Of {bads} bad':>14}{f'Of {goods} good':>14}{'p':>8}")
    for name, (bad, good) in counts.items():
        p_value = fisher_exact([[bad, bads - bad], [good, goods - good]]).pvalue
        print(
            f"{name:<32}{f'{bad} ({bad / bads:.0%})':>14}{f'{good} ({good / goods:.0%})':>14}{p_value:>8.3f}"
        )


if __name__ == "__main__":
    main()
