import itertools
import json

import pytest

import pepe_nb as pn
from pepe_nb.importers.reader import read_traces


@pytest.fixture
def read(tmp_path):
    """Write records to a new JSON Lines file and read its runs."""
    numbers = itertools.count()

    def write_and_read(*records):
        path = tmp_path / f"log{next(numbers)}.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return list(read_traces(path))

    return write_and_read


@pytest.fixture
def in_any_order(tmp_path):
    """Import these files one by one in each order, and as a folder. All must store the same conversations."""
    numbers = itertools.count()

    def stored(paths):
        ws = pn.Workspace(tmp_path / f"home{next(numbers)}")
        for path in paths:
            ws.import_traces(path)
        return [ws.conversation(key).turns for key in sorted(ws.conversations()["id"])]

    def import_all(*files):
        folders = [tmp_path / f"logs{next(numbers)}" for _ in range(2)]
        for folder, order in zip(folders, (files, files[::-1]), strict=True):
            folder.mkdir()
            for number, records in enumerate(order):
                (folder / f"{number}.jsonl").write_text("".join(json.dumps(one) + "\n" for one in records))
        orders = itertools.permutations(sorted(folders[0].iterdir()))
        first, *others = map(stored, [*orders, *([folder] * 2 for folder in folders)])
        assert all(other == first for other in others)
        return first

    return import_all
