"""An OTLP receiver on loopback, which decodes spans with OpenTelemetry's own protobuf classes."""

from dataclasses import dataclass

from harness import wait_until
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2
from servers import Reply, Server

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319d", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{CALLER}-01"


@dataclass
class Span:
    name: str
    kind: str
    trace: str
    id: str
    parent: str
    state: str
    failed: bool
    seconds: float
    attributes: dict
    resource: dict


def plain(attributes):
    values = {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}
    assert len(values) == len(attributes), "a key is repeated"
    return values


def read(span, resource):
    assert not span.events, "log lines stay out of spans"
    return Span(
        name=span.name,
        kind=trace_pb2.Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_").lower(),
        trace=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        state=span.trace_state,
        failed=span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
        seconds=(span.end_time_unix_nano - span.start_time_unix_nano) / 1e9,
        attributes=plain(span.attributes),
        resource=plain(resource.attributes),
    )


class Collector(Server):
    def __init__(self, *script, **options):
        super().__init__(*(script or [Reply()]), **options)
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url}
        self.eager_env = {**self.env, "OTEL_BSP_SCHEDULE_DELAY": 20}

    @property
    def spans(self):
        return [
            read(span, group.resource)
            for request in self.requests
            for group in ExportTraceServiceRequest.FromString(request.body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]

    def await_spans(self, count):
        wait_until(lambda: len(self.spans) >= count, f"{count} spans")
        return self.spans

    def span(self, name):
        [span] = [span for span in self.spans if span.name == name]
        return span
