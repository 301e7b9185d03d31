"""The trace that calls are part of."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_given: ContextVar[str | None] = ContextVar("keryx_trace", default=None)


@contextmanager
def traced(traceparent: str) -> Iterator[None]:
    """Makes the calls within it part of a W3C trace. With OpenTelemetry, the current span's is taken without this."""
    token = _given.set(traceparent)
    try:
        yield
    finally:
        _given.reset(token)


def current() -> dict[str, str]:
    """The field to add to a request, if there is a trace."""
    if given := _given.get():
        return {"trace": given}
    # Only for a program that uses it already.
    if (telemetry := sys.modules.get("opentelemetry.trace")) is None:
        return {}
    span = telemetry.get_current_span().get_span_context()
    return (
        {"trace": f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"}
        if span.is_valid
        else {}
    )
