"""The readers of spans and of Pepe's trace files. Their traces meet in one `Gathering`."""

from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar

from pepe_nb.errors import PepeError
from pepe_nb.importers import pepe_home
from pepe_nb.importers.base import Reader
from pepe_nb.importers.spans import agents_sdk, langfuse, langsmith, mlflow, otlp
from pepe_nb.importers.spans.gathering import Gathering
from pepe_nb.importers.spans.span import Span
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import Record


class PepeReader(Reader):
    formats = ("pepe",)

    def recognises(self, record: Record) -> bool:
        return "events" in record and "at" in record and "id" in record

    def read(self, record: Record) -> Iterator[Trace]:
        path = self.job.path
        project = path.parent.name if path and path.parent.parent.name == "traces" else None
        yield self.job.shared(Gathering).prefer(pepe_home.from_record(record, project))


class _SpanReader(Reader):
    accepts: ClassVar[Callable[[Record], bool]]
    spans: ClassVar[Callable[[Record], Iterable[Span | PepeError]]]

    def recognises(self, record: Record) -> bool:
        return type(self).accepts(record)

    def read(self, record: Record) -> Iterable[Trace]:
        for span in type(self).spans(record):
            if isinstance(span, PepeError):
                self.job.skip(f"{self.job.where}: {span}", "span")
            else:
                self.job.shared(Gathering).add(span)
        return ()

    def end(self) -> Iterator[Trace]:
        return self.job.shared(Gathering).traces()


class _AgentsSdk(_SpanReader):
    formats, accepts, spans = (agents_sdk.SOURCE,), agents_sdk.recognises, agents_sdk.read_spans


class _Mlflow(_SpanReader):
    formats, accepts, spans = ("mlflow", "otel", "openinference"), mlflow.recognises, mlflow.read_spans


class _LangSmith(_SpanReader):
    formats, accepts, spans = ("langsmith",), langsmith.recognises, langsmith.read_spans


class _Langfuse(_SpanReader):
    formats, accepts, spans = ("langfuse",), langfuse.recognises, langfuse.read_spans


class _Otel(_SpanReader):
    formats, accepts, spans = ("otel", "openinference", "pepe"), otlp.recognises, otlp.read_spans


SPANS: list[type[Reader]] = [_AgentsSdk, _Mlflow, _LangSmith, _Langfuse, _Otel]
