import os
import re
import ssl

import pytest
import trustme
from hypothesis import HealthCheck, settings

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, derandomize=True, **_COMMON)
settings.register_profile("long", max_examples=2200, **_COMMON)
settings.load_profile(os.environ.get("TURNPIPE_PROPERTIES", "quick"))


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if re.search(
            "(?i)^(OPENAI|ANTHROPIC|TYPESAFE|OTEL|AZURE|AWS|GOOGLE|CLOUD_ML)_|_PROXY$", name
        ):
            monkeypatch.delenv(name)


@pytest.fixture(params=["responses", "chat_completions", "messages"])
def api(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["stream", "invoke"])
def streaming(request):
    return request.param


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """Gives a server's TLS context for a host name, from an authority that is trusted."""
    trusted = trustme.CA()
    trusted.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    def context(host, issuer=trusted):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        issuer.issue_cert(host).configure_cert(tls)
        return tls

    return context
