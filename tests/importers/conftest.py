import itertools
import json

import pytest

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
