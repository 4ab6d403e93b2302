"""Decides how an attempt ended. No other stage releases tool calls or makes a `Done`."""

from collections.abc import AsyncIterator
from time import monotonic
from typing import Any

from turnpipe_stages.chain import Send
from turnpipe_stages.ledger import Exchange, finish_reports
from turnpipe_wire.decode.signals import BrokenCall, ReplyEnd
from turnpipe_wire.encode.prepare import needs_schema_with_tools
from turnpipe_wire.errors import InvalidOutputError, ProviderError, TurnpipeError
from turnpipe_wire.values.events import Done, Event
from turnpipe_wire.values.items import CustomToolCall, ToolCall
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import Finish, LLMResponse, Outcome

from .prompt_checks import check_prompt_was_read, may_cut_prompts
from .request_checks import check_documents_were_read, check_tool_options, check_tools_were_usable

_CALL_TYPES = frozenset({ToolCall, CustomToolCall, BrokenCall})
_FINISHES = {finish.value: finish for finish in Finish}


async def normalize_finish(request: LLMRequest, send: Send) -> AsyncIterator[Event]:
    """Pass deltas on. Judge the reply at its end, report the attempt, and release its calls."""
    exchanges: list[Exchange] = []
    send.exchanges = exchanges
    outcome: Outcome = "cancelled"
    end = failure = None
    try:
        async for event in send(request):
            if type(event) is ReplyEnd:
                end = event
            else:
                yield event
        if end is None:
            raise TurnpipeError("a wire stage ended its stream without passing ReplyEnd on")
        response = _response(end, exchanges[-1])
        if request.tool_choice or request.parallel_tool_calls is False:
            check_tool_options(request, response)
        if response.usage.input_tokens and may_cut_prompts(exchanges[-1]):
            await check_prompt_was_read(request, exchanges[-1], response.usage.input_tokens)
        if request.tools and needs_schema_with_tools(request) and not response.tool_calls:
            await check_tools_were_usable(exchanges[-1], response)
        if end.was_sent_documents:
            await check_documents_were_read(exchanges[-1], response)
        outcome = "done"
    except ProviderError as error:
        # An error from `decode` is ready to show. One from a stage above it may quote the reply.
        is_ready = not exchanges or any(exchange.error is error for exchange in exchanges)
        outcome, failure = "error", error if is_ready else exchanges[-1].failed(error)
    except Exception:
        outcome = "cancelled" if send.ledger.abandoned else "error"
        raise
    finally:
        event = end = None  # A debugger that prints locals must not find an echoed key here.
        reports = []
        for exchange in exchanges:
            # There are several only if a wire stage has rejected a reply and sent again.
            exchange.outcome = outcome if exchange is exchanges[-1] else "error"
            exchange.ended = monotonic()
            if send.chain.on_attempt:
                reports += exchange.report_to(send.chain.on_attempt)
        if reports:
            await finish_reports(reports)
    if failure:
        raise failure
    if response.finish is Finish.TOOL_CALLS:
        for call in response.tool_calls:
            yield call
    yield Done(send.ledger.with_discarded(response))


def _response(end: ReplyEnd, exchange: Exchange) -> LLMResponse:
    finish, truncated = _FINISHES[end.reason], end.reason == "length"
    output: list[Any] = end.output
    calls = []
    for item in output:
        if type(item) in _CALL_TYPES:
            calls.append(item)
    if calls:
        if finish is Finish.REFUSAL:
            output, calls = [item for item in output if type(item) not in _CALL_TYPES], []
        elif truncated and (end.last_call_may_be_cut or type(calls[-1]) is BrokenCall):
            cut = calls.pop()
            output = [item for item in output if item is not cut]
        for call in calls:
            if type(call) is BrokenCall:
                problem = f"the call of {call.name or 'a tool'!r} {call.problem}"
                raise InvalidOutputError(problem, raw=call.raw, code="invalid_tool_call")
        finish = Finish.TOOL_CALLS if calls else finish
    model, reply_id, request_id = exchange.labels()
    return LLMResponse(
        output=tuple(output),
        usage=end.usage,
        model=model,
        finish=finish,
        truncated=truncated,
        raw_finish=end.raw_finish,
        request_id=request_id,
        endpoint=exchange.client.http.endpoint.origin,
        id=reply_id,
        billing=end.billing,
        logprobs=end.logprobs,
    )
