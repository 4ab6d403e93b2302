import pytest

import turnpipe as tp


def price(usage, model="claude-opus-5-5", endpoint="https://api.anthropic.com", **options):
    return tp.price(tp.LLMResponse(usage=usage, model=model, endpoint=endpoint), **options)


def test_cache_reads_cost_less_and_writes_more():
    read, fresh, written = (
        price(tp.Usage(1000, 10, *cache)) for cache in ((900, 0), (0, 0), (0, 900))
    )
    assert 0 < read < fresh < written


@pytest.mark.parametrize("options", [{"model": "mine"}, {"endpoint": "http://localhost:11434"}])
def test_what_is_unknown_has_no_price(options):
    assert price(tp.Usage(1000, 10), **options) is None
    assert price(tp.Usage(reported=False)) is None


def test_a_gateway_can_name_its_provider():
    usage = tp.Usage(1000, 10)
    assert price(usage, endpoint="https://gateway.test", provider="anthropic") == price(usage)
