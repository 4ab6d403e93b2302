import os
import re

import pytest
from hypothesis import HealthCheck, settings

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, derandomize=True, **_COMMON)
settings.register_profile("long", max_examples=2200, **_COMMON)
settings.load_profile(os.environ.get("TURNPIPE_PROPERTIES", "quick"))


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if re.search("(?i)^(OPENAI|ANTHROPIC|TYPESAFE|OTEL)_|_PROXY$", name):
            monkeypatch.delenv(name)


@pytest.fixture(params=["responses", "chat_completions", "messages"])
def api(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["stream", "invoke"])
def streaming(request):
    return request.param
