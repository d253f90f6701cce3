"""Adds to the application's OpenTelemetry spans. It is never imported on our account."""

import sys

_API = "opentelemetry.trace"


def trace_id() -> str | None:
    if (trace := sys.modules.get(_API)) is None:
        return None
    context = trace.get_current_span().get_span_context()
    return f"{context.trace_id:032x}" if context.is_valid else None


def tell_span(mechanism: str, outcome: str, times: int) -> None:
    """An event for each outcome. The span's attributes are those of the last that is no step."""
    if (trace := sys.modules.get(_API)) and (span := trace.get_current_span()).is_recording():
        attributes = {"onceward.mechanism": mechanism, "onceward.outcome": outcome}
        span.add_event("onceward", {**attributes, "onceward.count": times})
        if mechanism != "steps":
            span.set_attributes(attributes)
