"""Fills in what an LLM sets for the requests that do not."""

from collections.abc import AsyncIterator

from msgspec import Struct

from turnpipe_wire.errors import RequestError
from turnpipe_wire.values.events import Event
from turnpipe_wire.values.request import LLMRequest, with_defaults
from turnpipe_wire.values.tools import ImageGeneration

from .chain import Send


class Defaults(Struct, frozen=True):
    model: str
    reasoning_effort: str | None
    max_output_tokens: int | None
    has_artifact_store: bool

    def __call__(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        return send(self.applied_to(request))

    def applied_to(self, request: LLMRequest) -> LLMRequest:
        needs_store = request.tools and ImageGeneration in set(map(type, request.tools))
        if needs_store and not self.has_artifact_store:
            raise RequestError("ImageGeneration needs a store for its images: set `artifacts=`")
        return with_defaults(request, self.model, self.reasoning_effort, self.max_output_tokens)
