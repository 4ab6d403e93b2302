"""A model's finished reply."""

from collections.abc import Sequence
from enum import StrEnum
from typing import TypeVar

from msgspec.structs import force_setattr

from turnpipe_wire.errors import InvalidOutputError
from turnpipe_wire.schema.hints import parse_typed

from .base import Value
from .items import Call, Message, OutputItem, Reasoning

T = TypeVar("T")


class Finish(StrEnum):
    STOP = "stop"
    TOOL_CALLS = "tool_calls"
    LENGTH = "length"
    REFUSAL = "refusal"
    PAUSE = "pause"


class Usage(Value, frozen=True, omit_defaults=False):
    """Token counts. Input includes cache reads and writes, and output includes reasoning.

    `reported` is false when the server sent no counts, or none for some part of a sum.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    reported: bool = True

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.reported and other.reported,
        )

    def __radd__(self, zero: int) -> "Usage":
        """Lets `sum` start from 0."""
        return self if zero == 0 else NotImplemented


NO_USAGE = Usage(reported=False)


class LLMResponse(Value, frozen=True, omit_defaults=False):
    """`output` is in the provider's order. `truncated` says that the token limit was hit."""

    output: Sequence[OutputItem] = ()
    usage: Usage = NO_USAGE
    model: str = ""
    finish: Finish = Finish.STOP
    truncated: bool = False
    raw_finish: str | None = None
    request_id: str | None = None
    endpoint: str = ""
    id: str | None = None

    def __post_init__(self) -> None:
        if type(self.output) is not tuple:
            force_setattr(self, "output", tuple(self.output))

    @property
    def text(self) -> str:
        return "".join(self._texts(refusal=False))

    @property
    def refusal(self) -> str | None:
        """The words of a refusal. Some have none, so test `finish` to detect one."""
        return "".join(self._texts(refusal=True)) or None

    @property
    def reasoning(self) -> str:
        return "".join([item.text for item in self.output if isinstance(item, Reasoning)])

    @property
    def tool_calls(self) -> tuple[Call, ...]:
        """The calls that the application must run."""
        return tuple([item for item in self.output if isinstance(item, Call)])

    def parse(self, kind: type[T]) -> T:
        """The final message, validated as *kind*.

        Raises `InvalidOutputError` with the code "refusal", "truncated" or "mismatch".
        """
        text = next(filter(None, reversed(self._texts(refusal=False))), "")
        if self.finish == Finish.REFUSAL:
            code, problem = "refusal", f"the model refused: {self.refusal or 'no reason given'}"
        elif self.truncated or self.finish in (Finish.LENGTH, Finish.PAUSE):
            cause = "raise max_output_tokens" if self.truncated else self.raw_finish
            code, problem = "truncated", f"the reply was cut short ({cause})"
        else:
            try:
                return parse_typed(text, kind)
            except (ValueError, RecursionError) as error:
                name = getattr(kind, "__name__", kind)
                code, problem = "mismatch", f"the answer does not match {name}: {error}"
        raise InvalidOutputError(problem, raw=text, code=code, request_id=self.request_id)

    def _texts(self, refusal: bool) -> list[str]:
        return [m.text for m in self.output if isinstance(m, Message) and m.refusal == refusal]
