"""Azure AI's evaluation lines: the conversation so far as `query`, and the turn as `response`."""

from pepe_nb.importers.base import Format
from pepe_nb.importers.formats.chat import read_record
from pepe_nb.importers.log import Log
from pepe_nb.traces.values import Record, fields, listed


class Azure(Format):
    names = ("azure",)

    def recognises(self, record: Record) -> bool:
        said = [*listed(record.get("query")), *listed(record.get("response"))]
        return "query" in record and "response" in record and any("role" in fields(item) for item in said)

    def read(self, record: Record) -> list[Log]:
        query = record["query"]
        messages = [{"role": "user", "content": query}] if isinstance(query, str) else query
        rest = {key: value for key, value in record.items() if key != "query"}
        return [read_record(rest | {"messages": messages}, "azure")]
