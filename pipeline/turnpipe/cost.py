"""What a response or an attempt cost, from the offline data of genai-prices."""

from decimal import Decimal
from typing import Any

from turnpipe_wire.errors import ConfigError
from turnpipe_wire.values.response import Attempt, Billing, LLMResponse, Usage


def price(billed: LLMResponse | Attempt, *, provider: str | None = None) -> Decimal | None:
    """Return what a response cost in US dollars, with its discarded attempts, or one attempt.

    It covers cache reads and writes, service tiers, web searches and the server's own side runs.
    It is None when the endpoint, the model or the usage is unknown. Behind a gateway, give
    *provider*, such as "openai", to use that provider's prices. It needs the `prices` extra.
    """
    try:
        import genai_prices  # noqa: F401
    except ImportError:
        raise ConfigError("prices need an extra: install turnpipe with [prices]") from None
    if not billed.usage.reported:
        return None
    discarded = billed.discarded if isinstance(billed, LLMResponse) else ()
    # Each is priced alone, since a sum can cross a long-context tier that no request reached.
    attempts: list[LLMResponse | Attempt] = [billed, *(a for a in discarded if a.usage.reported)]
    try:
        return sum((_price_of(attempt, provider) for attempt in attempts), Decimal())
    except (LookupError, ValueError):  # A ValueError is for counts that contradict each other.
        return None


def _price_of(attempt: LLMResponse | Attempt, provider: str | None) -> Decimal:
    from genai_prices import Usage as Counts
    from genai_prices import calc_price

    billing = attempt.billing or Billing()
    where: Any = {"provider_id": provider} if provider else {"provider_api_url": attempt.endpoint}
    named = {"service_tier": billing.service_tier, "speed": billing.speed}
    context: Any = {name: value for name, value in named.items() if value}

    def price_of_run(model: str, usage: Usage, hour_writes: int, searches: int = 0) -> Decimal:
        counts = Counts(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cache_write_1h_tokens=hour_writes or None,
            web_searches=searches or None,
        )
        return calc_price(counts, model, price_context=context, **where).total_price

    model = attempt.model
    total = price_of_run(
        model, attempt.usage, billing.hour_cache_write_tokens, billing.web_searches
    )
    for run in billing.side_runs:
        total += price_of_run(run.model or model, run.usage, run.hour_cache_write_tokens)
    return total
