"""The readers of Pepe's trace files and of spans."""

from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar

from pepe_nb.errors import PepeError
from pepe_nb.importers import langfuse, langsmith, otlp, pepe_home
from pepe_nb.importers.assemble import assemble
from pepe_nb.importers.base import Job, Reader
from pepe_nb.importers.span import Span, Spool
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import MALFORMED, Record


class PepeReader(Reader):
    formats = ("pepe",)

    def recognises(self, record: Record) -> bool:
        return "events" in record and "at" in record and "id" in record

    def read(self, record: Record) -> Iterator[Trace]:
        path = self.job.path
        yield pepe_home.from_record(
            record, path.parent.name if path and path.parent.parent.name == "traces" else None
        )


class _Gathered:
    def __init__(self, job: Job) -> None:
        self.spool, self.done = Spool(), False
        self.close = self.spool.close


class _SpanReader(Reader):
    spans: ClassVar[Callable[[Record], Iterable[Span | PepeError]]]

    def read(self, record: Record) -> Iterable[Trace]:
        for span in type(self).spans(record):
            if isinstance(span, PepeError):
                self.job.skip(f"{self.job.where}: {span}", "span")
            else:
                self.job.shared(_Gathered).spool.add(span, self.job.file)
        return ()

    def end(self) -> Iterator[Trace]:
        gathered = self.job.shared(_Gathered)
        if gathered.done:
            return
        gathered.done = True
        for trace_id, spans in gathered.spool.traces():
            try:
                trace = assemble(trace_id, spans)
            except MALFORMED as error:
                self.job.skip(f"trace {trace_id} is malformed ({type(error).__name__}: {error}).", "trace")
                continue
            if trace is None:
                self.job.skip(f"trace {trace_id} holds no model call, tool call or agent.", "trace")
            else:
                yield trace


class _LangSmith(_SpanReader):
    formats, spans = ("langsmith",), langsmith.read_spans

    def recognises(self, record: Record) -> bool:
        return langsmith.is_langsmith(record)


class _Langfuse(_SpanReader):
    formats, spans = ("langfuse",), langfuse.read_spans

    def recognises(self, record: Record) -> bool:
        return langfuse.is_langfuse(record)


class _Otel(_SpanReader):
    formats, spans = ("otel", "openinference", "pepe"), otlp.read_spans

    def recognises(self, record: Record) -> bool:
        return otlp.is_otel(record)


PEPE: list[type[Reader]] = [PepeReader]
SPANS: list[type[Reader]] = [_LangSmith, _Langfuse, _Otel]
