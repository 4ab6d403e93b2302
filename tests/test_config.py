import logging

import pytest

import turnpipe as tp
from turnpipe.testing import RawReply, ScriptedServer

LOCAL = "http://localhost:11434/v1"


def from_toml(tmp_path, text, **options):
    path = tmp_path / "config.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return tp.LLM.from_config(path, **options)


def test_defaults_and_the_log_line(monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    with caplog.at_level(logging.INFO, "turnpipe"):
        info = tp.LLM().info
    assert info == tp.LLMModelInfo(
        "openai", "gpt-6.1-sol", 1_050_000, "https://api.openai.com", "responses"
    )
    assert caplog.messages == [
        "model endpoint https://api.openai.com api=responses model=gpt-6.1-sol"
    ]


@pytest.mark.parametrize(
    ("api", "variable"), [("responses", "OPENAI_API_KEY"), ("messages", "ANTHROPIC_API_KEY")]
)
def test_a_missing_key_names_its_variable(api, variable):
    with pytest.raises(tp.ConfigError, match=variable):
        tp.LLM(api=api)


def test_the_catalog():
    catalog = tp.LLM("mine", base_url=LOCAL, models=["mine", "gpt-5.1"]).catalog
    assert (catalog.context_window("mine"), catalog.max_input_tokens("mine")) == (400_000, 400_000)
    assert catalog.max_input_tokens("gpt-5.1") == 272_000
    assert catalog.context_window("gpt-4o") == 128_000
    assert catalog.settings_for() == ("mine", None)
    assert catalog.settings_for("gpt-5.1", "low")._asdict() == {
        "model": "gpt-5.1",
        "reasoning_effort": "low",
    }
    with pytest.raises(tp.ConfigError, match="gpt-4o"):
        catalog.settings_for("gpt-4o")
    assert tp.LLM("x", api="messages", base_url=LOCAL).info.context_window_tokens == 200_000
    catalog = tp.LLM(base_url=LOCAL, context_window_tokens=4096, reasoning_effort="high").catalog
    assert (catalog.max_input_tokens("gpt-5.1"), catalog.selectable) == (4096, ("gpt-6.1-sol",))
    assert catalog.settings_for().reasoning_effort == "high"


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ('base_url = "localhost:11434"', "openai.base_url"),
        ('base_url = ""', "openai.base_url"),
        ('base_url = "ftp://a.test/SECRET"', "openai.base_url"),
        ('base_url = "https://a b/v1"', "openai.base_url"),
        ('base_url = "https://a.test:99999/v1"', "openai.base_url"),
        ('base_url = "https://me:SECRET@a.test/v1"', "openai.base_url"),
        ('base_url = "http://a.test/v1"', "openai.base_url"),
        ('base_url = "http://localhost.a.test/v1"', "openai.base_url"),
        ('api = "messages"', "openai.api"),
        ('api_key = "SECRET"', "openai.api_key"),
        ("insecure_http = true", "openai.insecure_http cannot be set in a file"),
        ('transport = "SECRET"', "openai.transport"),
        ('api_key_env = "sk-SECRET"', "openai.api_key_env"),
        ('modle = "x"', "openai.modle is not a known key; did you mean model"),
        ("context_window_tokens = 0", "openai.context_window_tokens"),
        ("context_window_tokens = 1.5", "openai.context_window_tokens"),
        ("context_window_tokens = true", "openai.context_window_tokens"),
        ("timeout = nan", "openai.timeout"),
        ('models = "x"', "openai.models"),
        ('profile = "nope"', "openai.profile"),
        ('profile = ""', "openai.profile"),
        ("profile = {colour = 1}", "openai.profile"),
        ('headers = {x-a = "SECRET\\r\\nx-b: 1"}', "openai.headers.x-a"),
        ('headers = {content-length = "1"}', "openai.headers.content-length"),
        ("artifacts = 3", "openai.artifacts"),
    ],
)
def test_a_bad_setting_is_named_and_not_echoed(tmp_path, monkeypatch, line, key):
    monkeypatch.setenv("OPENAI_API_KEY", "SECRET")
    with pytest.raises(tp.ConfigError, match=key) as caught:
        from_toml(tmp_path, f"[openai]\n{line}")
    assert "SECRET" not in str(caught.value)


def test_the_constructor_shares_that_validation():
    for options in {"api": "chat"}, {"context_window_tokens": -1}, {"stages": [tp.Retry]}:
        with pytest.raises(tp.ConfigError, match=next(iter(options))):
            tp.LLM(base_url=LOCAL, **options)


def test_tables(tmp_path):
    text = f'[app]\nx = 1\n[anthropic]\nbase_url = "{LOCAL}"\n[openai]\nbase_url = "{LOCAL}"\n'
    assert from_toml(tmp_path, text).info.api == "responses"
    assert from_toml(tmp_path, text, table="anthropic").info.api == "messages"
    for bad, words in (
        ("[app]", "no .openai. or"),
        ('[anthropic]\napi = "messages"', "anthropic.api"),
        ("[", "TOML"),
    ):
        with pytest.raises(tp.ConfigError, match=words):
            from_toml(tmp_path, bad)
    with pytest.raises(tp.ConfigError, match="cannot read"):
        tp.LLM.from_config(tmp_path / "absent.toml")


def test_a_file_saved_on_windows(tmp_path):
    text = (
        f'[openai]\nmodel = "é"\nbase_url = "{LOCAL}"\nartifacts = "files"\ntransport = "httpx"\n'
    )
    text += '[openai.profile]\npreset = "ollama"\nomit_fields = ["store"]\n'
    llm = from_toml(tmp_path, text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert (llm.info.model, llm.profile.name, llm.profile.omit_fields) == (
        "é",
        "ollama",
        ("store",),
    )
    assert llm.artifacts.folder == tmp_path / "files"
    with pytest.raises(tp.ConfigError, match="UTF-8"):
        from_toml(tmp_path, text.encode("utf-16"))


async def headers_sent(**options):
    with ScriptedServer(["Hi"]) as server:
        async with tp.LLM(base_url=server.base_url, **options) as llm:
            await llm.invoke("Hi")
    return server.requests[0].headers


async def test_which_key_goes_to_a_custom_endpoint(monkeypatch):
    assert "authorization" not in await headers_sent()
    for name in "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "MINE":
        monkeypatch.setenv(name, f" {name}-value\n")

    def secrets(headers):
        return {name: value for name, value in headers.items() if value.endswith("-value")}

    assert secrets(await headers_sent()) == {"authorization": "Bearer OPENAI_API_KEY-value"}
    assert secrets(await headers_sent(api_key_env=False)) == {}
    assert secrets(await headers_sent(api="messages")) == {}
    assert secrets(await headers_sent(api="messages", api_key_env="MINE")) == {
        "x-api-key": "MINE-value"
    }


async def test_the_base_url_variable_is_ignored_with_one_warning(monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/hidden")
    await headers_sent()
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "OPENAI_BASE_URL" in caplog.text and "hidden" not in caplog.text


async def test_a_redirect_is_refused_and_a_query_is_kept():
    with ScriptedServer(["Hi"]) as elsewhere:
        moved = RawReply(b"", 307, {"location": f"{elsewhere.base_url}/responses"})
        with ScriptedServer([moved]) as server:
            async with tp.LLM(base_url=f"{server.base_url}/?api-version=1") as llm:
                with pytest.raises(tp.ProviderError, match="Redirects are refused"):
                    await llm.invoke("Hi")
    assert server.requests[0].path == "/v1/responses?api-version=1"
    assert elsewhere.connections == 0
