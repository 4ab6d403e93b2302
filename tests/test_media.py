import base64
import copy
import json
import os
import pickle

import msgspec
import pytest

import turnpipe as tp
from previews import CHAT, body_of, objects_in
from support import PARIS, PDF, PNG, answering, events_of, failure_of, sent, sent_bytes

ENCODED = base64.b64encode(PNG).decode()
ITEM = {"type": "image_generation_call", "id": "../../ig", "status": "completed", "result": ENCODED}
BODY = json.dumps({"output": [ITEM]}).encode()
DRAW = tp.LLMRequest("Draw.", tools=[tp.ImageGeneration()])


def test_a_path_is_read_at_once(tmp_path):
    for name, data, media_type in (
        ("a.jpg", PNG, "image/png"),
        ("b", PDF, "application/pdf"),
        ("c.json", b"{}", "text/plain"),
    ):
        (tmp_path / name).write_bytes(data)
        file = tp.File.from_path(tmp_path / name)
        assert (file.data, file.media_type, file.filename) == (data, media_type, name)
    assert tp.Image.from_path(tmp_path / "a.jpg") == tp.Image(PNG, "image/png")


@pytest.mark.parametrize(
    "make",
    [
        tp.Image,
        lambda: tp.Image(b"not an image"),
        lambda: tp.Image(PNG, 'image/png","x":"'),
        lambda: tp.Image.from_url("file:///etc/hosts"),
        lambda: tp.Image.from_path("absent.png"),
        lambda: tp.Message("assistant", [tp.Image(PNG)]),
        lambda: tp.ToolResult("c", {"a": 1}),
    ],
)
def test_bad_parts_are_refused(make):
    with pytest.raises(tp.RequestError):
        make()


async def test_a_generated_image_is_stored_and_replayed(tmp_path):
    options = {"profile": "openai", "artifacts": tmp_path}
    work, done = await events_of(answering("responses", BODY, **options), DRAW)
    ref = work.image.artifact
    assert ref == tp.ArtifactRef.of(PNG, "image/png") and done.response.output == (work,)
    assert [path.name for path in tmp_path.rglob("*")] == [ref.digest]
    request = DRAW.then(done.response, "Bluer.")
    assert ENCODED.encode() not in msgspec.json.encode(request)
    assert (await sent("responses", request, **options))["input"][1] == ITEM

    (tmp_path / ref.digest).write_bytes(PNG + b"!")
    with pytest.raises(tp.RequestError, match="damaged"):
        await answering("responses", BODY, **options).invoke(request)
    (tmp_path / ref.digest).unlink()
    with pytest.raises(tp.RequestError, match="cannot be loaded"):
        await answering("responses", BODY, **options).invoke(request)


async def test_an_image_stays_inline_when_it_cannot_be_stored(tmp_path):
    (tmp_path / "file").touch()
    for store in None, tmp_path / "file":
        response = await answering("responses", BODY, artifacts=store).invoke("Hi")
        assert response.output[0].image.data == PNG


async def test_an_artifact_as_input(api, tmp_path):
    store = tp.FileArtifactStore(tmp_path)
    ref = await store.save(PNG, "image/png")
    request = tp.LLMRequest(tp.Message("user", tp.Image.from_artifact(ref)))
    assert ENCODED.encode() in await sent_bytes(api, request, artifacts=store)
    with pytest.raises(tp.RequestError, match="artifacts="):
        await answering(api, b"").invoke(request)
    with pytest.raises(tp.RequestError, match="digest"):
        await store.load(tp.ArtifactRef("../x", 1, "image/png"))


async def test_collect_spares_what_is_used_recent_or_not_ours(tmp_path):
    store = tp.FileArtifactStore(tmp_path)
    used, old, resaved = [await store.save(PNG + bytes([n]), "image/png") for n in range(3)]
    (tmp_path / "notes.txt").touch()
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    assert await store.save(PNG + b"\2", "image/png") == resaved
    kept = tp.LLMRequest(tp.Message("user", tp.Image.from_artifact(used)))
    assert await store.collect([kept]) == 1
    assert {path.name for path in tmp_path.iterdir()} == {used.digest, resaved.digest, "notes.txt"}
    assert not store.path(old).exists()


@pytest.mark.parametrize("api", ["responses", "chat_completions", "messages"])
def test_an_image_that_is_sent_again_goes_out_the_same_and_a_changed_copy_does_not(api):
    llm = tp.LLM("m", api=api, base_url="http://127.0.0.1:9/v1")
    image = tp.Image(b"first", "image/png")

    def body(part):
        return llm.preview(tp.LLMRequest(tp.Message("user", ["look", part]))).body

    assert body(image) == body(image) == body(image) == body(tp.Image(b"first", "image/png"))
    assert base64.b64encode(b"first") in body(image)
    assert base64.b64encode(b"other") in body(msgspec.structs.replace(image, data=b"other"))
    assert pickle.loads(pickle.dumps(image)) == image == copy.deepcopy(image)


def asked_about(part):
    return tp.LLMRequest(tp.Message("user", ["Look.", part]))


def with_result(part, is_error=False):
    return tp.LLMRequest(["Look.", PARIS, tp.ToolResult(PARIS.id, [part], is_error)])


def test_media_goes_out_under_its_true_type(api):
    right = body_of(asked_about(tp.Image(PNG)), api)
    assert body_of(asked_about(tp.Image(PNG, "image/jpeg")), api) == right
    assert body_of(asked_about(tp.File(PNG)), api) == right


@pytest.mark.parametrize("media_type", ["text/csv", "application/json", "image/svg+xml", None])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_one_rule_for_the_encoding_of_any_text_file(api, media_type, encoding, tmp_path):
    (tmp_path / "notes").write_bytes("Grüße".encode(encoding))
    file = tp.File.from_path(tmp_path / "notes", media_type)
    assert "Gr" in json.dumps(body_of(with_result(file), api))
    if encoding == "cp1252":
        with pytest.raises(tp.RequestError, match="'notes' as UTF-8"):
            body_of(asked_about(file), api)
    else:
        clean = tp.File("Grüße".encode(), "text/plain", filename="notes")
        assert body_of(asked_about(file), api) == body_of(asked_about(clean), api)


@pytest.mark.parametrize(
    ("api", "preset", "part"),
    [
        ("messages", "anthropic", tp.Image(b"BM\0", "image/bmp")),
        ("messages", "anthropic", tp.Image(b"<html>", "image/png")),
        ("messages", "anthropic", tp.File(b"PK\3", "application/zip")),
        ("responses", "ollama", tp.Image.from_url("https://a.test/a.png")),
        (CHAT, "vllm", tp.File(PDF)),
        (CHAT, "openai", tp.Image.from_file_id("file_1")),
    ],
)
def test_odd_media_is_refused_from_a_user_and_noted_in_a_result(api, preset, part):
    with pytest.raises(tp.RequestError, match="takes no"):
        body_of(asked_about(part), api, profile=preset)
    assert "was left out" in json.dumps(body_of(with_result(part), api, profile=preset))


@pytest.mark.parametrize(
    "part",
    [
        tp.Image(PNG + bytes(5_000_000)),
        tp.Image.from_url("https://a.test/logo", media_type="image/svg+xml"),
        tp.File(b"<h1>Not Found</h1>", "application/pdf"),
    ],
    ids=["large", "svg by URL", "not a PDF"],
)
def test_a_result_that_would_fail_every_later_turn_becomes_a_note(part):
    assert "was left out" in json.dumps(body_of(with_result(part), "messages", profile="anthropic"))


@pytest.mark.parametrize(("preset", "is_error"), [("anthropic", True), ("deepseek", False)])
def test_an_image_follows_a_result_that_cannot_hold_it(preset, is_error):
    body = body_of(with_result(tp.Image(PNG), is_error), "messages", profile=preset)
    result, _, image = body["messages"][-1]["content"]
    assert isinstance(result["content"], str) and image["type"] == "image"


def test_a_file_on_mistral():
    def part(file):
        return body_of(asked_about(file), profile="mistral")["messages"][0]["content"][1]

    assert part(tp.File(PDF))["document_url"].startswith("data:application/pdf")
    assert part(tp.File.from_url("https://a.test/a"))["document_url"] == "https://a.test/a"
    assert part(tp.File.from_file_id("file_1")) == {"type": "file", "file_id": "file_1"}


async def test_a_text_file_never_vanishes_on_a_local_messages_server():
    request = asked_about(tp.File(b"hello", "text/plain"))
    blocks = list(objects_in(body_of(request, "messages", profile="llamacpp")))
    assert "document" not in [block.get("type") for block in blocks] and "hello" in str(blocks)
    body = b'{"content": [{"type": "text", "text": "Made up."}]}'
    unnamed = answering("messages", body, headers={"server": "llama.cpp"})
    assert (await failure_of(unnamed.invoke(request), tp.InvalidOutputError)).code == "file_dropped"
    assert (await answering("messages", body).invoke(request)).text == "Made up."
