"""Fills in what an LLM sets for the requests that do not."""

from msgspec import Struct
from msgspec.structs import force_setattr

from turnpipe_wire.errors import RequestError
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.tools import ImageGeneration

from .chain import Stage


class Defaults(Struct, frozen=True):
    model: str
    reasoning_effort: str | None
    max_output_tokens: int | None
    has_artifact_store: bool

    def before(self, stage: Stage) -> Stage:
        """Return *stage*, with the defaults filled into each request that it is given."""
        return lambda request, send: stage(self.applied_to(request), send)

    def applied_to(self, request: LLMRequest) -> LLMRequest:
        needs_store = request.tools and ImageGeneration in set(map(type, request.tools))
        if needs_store and not self.has_artifact_store:
            raise RequestError("ImageGeneration needs a store for its images: set `artifacts=`")
        # `replace` would check a long history again, so a copy is changed in place.
        filled: LLMRequest = request.__copy__()  # type: ignore[attr-defined]
        if not filled.model:
            force_setattr(filled, "model", self.model)
        if self.reasoning_effort and not filled.reasoning_effort:
            force_setattr(filled, "reasoning_effort", self.reasoning_effort)
        if self.max_output_tokens and filled.max_output_tokens is None:
            force_setattr(filled, "max_output_tokens", self.max_output_tokens)
        return filled
