"""What a response cost, from the offline data of genai-prices."""

from decimal import Decimal

from turnpipe_wire.errors import ConfigError
from turnpipe_wire.values.response import LLMResponse


def price(response: LLMResponse, *, provider: str | None = None) -> Decimal | None:
    """The price of the tokens in US dollars, cache reads and writes included.

    None when the endpoint, the model or the usage is unknown. Behind a gateway, give *provider*,
    such as "openai", to use that provider's prices.
    """
    try:
        from genai_prices import Usage, calc_price
    except ImportError:
        raise ConfigError("prices need an extra: install turnpipe with [prices]") from None
    usage = response.usage
    if not usage.reported:
        return None
    tokens = Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        if provider:
            return calc_price(tokens, response.model, provider_id=provider).total_price
        return calc_price(tokens, response.model, provider_api_url=response.endpoint).total_price
    except (LookupError, ValueError):  # ValueError: counts that contradict each other.
        return None
