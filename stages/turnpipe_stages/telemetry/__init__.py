"""A span and metrics for each attempt, once the application has set up OpenTelemetry."""

import sys
from collections.abc import AsyncIterator
from typing import Any

from turnpipe_stages.chain import Send
from turnpipe_wire.values.events import Event
from turnpipe_wire.values.request import LLMRequest


def active_providers() -> tuple[Any, Any] | None:
    """The tracer and meter providers, if either is set up. This never imports OpenTelemetry."""
    if "opentelemetry" not in sys.modules:
        return None
    tracing = _provider("opentelemetry.trace", "get_tracer_provider")
    metrics = _provider("opentelemetry.metrics", "get_meter_provider")
    return (tracing, metrics) if tracing or metrics else None


def _provider(module: str, getter: str) -> Any:
    get = getattr(sys.modules.get(module), getter, None)
    provider = get and get()
    # Until an SDK is installed, the API gives stand-ins of its own.
    return None if type(provider).__module__.startswith(module) else provider


def telemetry(request: LLMRequest, send: Send) -> AsyncIterator[Event]:
    if (providers := active_providers()) is None:
        return send(request)
    from .otel import instruments, observed_chat

    return observed_chat(request, send, instruments(*providers))
