"""OpenAI's and Anthropic's batch files, whose requests and results come apart."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pepe_nb.importers.base import Format, Job, attempt
from pepe_nb.importers.formats.chat import read_record, request_in
from pepe_nb.importers.log import Log
from pepe_nb.traces.values import Record


class Batches(Format):
    names = ("openai", "anthropic")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._halves: dict[str, list[Record]] = defaultdict(list)

    def recognises(self, record: Record) -> bool:
        halves = ("body" in record or "params" in record) + ("response" in record or "result" in record)
        return "custom_id" in record and halves == 1 and "request" not in record and "messages" not in record

    def read(self, record: Record) -> Iterable[Log]:
        self._halves[str(record["custom_id"])].append(record)
        return ()

    def end(self) -> Iterator[Log]:
        self.job.where = "a batch's files"
        for records in self._halves.values():
            for record in _joined(records):
                yield attempt(read_record, record, self.job.format)


def _joined(records: list[Record]) -> list[Record]:
    """Whole exchanges from the requests and results that share a `custom_id`."""
    results = [record for record in records if "response" in record or "result" in record]
    if len(records) == 2 and len(results) == 1:
        request = next(record for record in records if record is not results[0])
        return [{**results[0], "request": request_in(request)}]
    return results or records  # batches reuse names such as `request-1`, so a prompt would be a guess
