"""Catches a prompt that cannot fit, and one that the server cut without saying so.

A false alarm loses a good reply. So a prompt's size is a lower bound, and a reply is doubted only
on a server that is known to cut prompts.
"""

from turnpipe_stages.ledger import Exchange
from turnpipe_wire.client import WireClient
from turnpipe_wire.errors import ContextOverflowError
from turnpipe_wire.values.prompt_size import tokens_over
from turnpipe_wire.values.request import LLMRequest

# The bound has to pass the server's count by this factor and these tokens, to allow for its errors.
_MARGIN = 1.05
_SLACK = 100
# Windows are set in multiples of this, so a prompt of just such a size may have been cut to fit.
_WINDOW_STEP = 512
_LEAST_CUT_SIZE = 512  # A request of fewer bytes fits any window.
_CODE = "context_length_exceeded"


def refuse_oversized_prompt(request: LLMRequest, client: WireClient, window: int) -> None:
    if client.target.profile.long_prompts == "compacted":
        return
    if tokens := tokens_over(request, window * _MARGIN):
        raise ContextOverflowError(
            f"not sent: the prompt has at least {tokens:,} tokens, and context_window_tokens is "
            f"{window:,}. Shorten it",
            code=_CODE,
        )


def may_cut_prompts(exchange: Exchange) -> bool:
    if exchange.request_size < _LEAST_CUT_SIZE:
        return False
    policy = exchange.server.long_prompts
    return policy == "cut" or (policy == "unknown" and exchange.client.greeting.is_unknown)


async def check_prompt_was_read(request: LLMRequest, exchange: Exchange, read: int) -> None:
    """Raise if the *read* tokens that the server reported cannot be the whole prompt."""
    client = exchange.client
    tokens = tokens_over(request, read * _MARGIN + _SLACK)
    # The bound is far too low for some text, such as hex. Then only the window shows the cut.
    fills_a_window = read % _WINDOW_STEP == 0 or read == client.window
    if not (tokens or fills_a_window):
        return
    if exchange.server.long_prompts == "unknown":
        await client.ask_what_it_is()
    server = exchange.server
    if server.long_prompts != "cut":
        return
    if tokens or read == await client.served_window(server.name, exchange.requested_model):
        size = f" of at least {tokens:,}" if tokens else ", which is all of its window"
        raise ContextOverflowError(
            f"the server cut the prompt: the model read only {read:,} tokens{size}. Shorten it, "
            "or give the model a larger context window",
            status=200,
            code=_CODE,
        )
