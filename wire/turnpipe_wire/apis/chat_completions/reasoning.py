"""Reasoning, in the form that carries it back to the server that wrote it."""

from typing import Any

from turnpipe_wire.decode.decoder import text_or_none


def reasoning_state(
    field: str | None, details: list[dict[str, Any]], extra_content: Any
) -> dict[str, Any]:
    """The assistant message's fields. *field* is the one that the readable text came in."""
    state: dict[str, Any] = {"reasoning_details": _joined(details)} if details else {"field": field}
    if extra_content:
        state["extra_content"] = extra_content
    return state


def _joined(details: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Text and summary entries stream in fragments. A signature ends an entry."""
    entries: list[tuple[dict[str, Any], str, list[str]]] = []
    for detail in details:
        key = "summary" if detail.get("type") == "reasoning.summary" else "text"
        last = entries[-1][0] if entries else {}
        if not (
            detail.get("type") in ("reasoning.text", "reasoning.summary")
            and all(last.get(field) == detail.get(field) for field in ("type", "index"))
            and not last.get("signature")
        ):
            entries.append((dict(detail), key, []))
        entries[-1][0].update({field: value for field, value in detail.items() if value})
        if text := text_or_none(detail.get(key)):
            entries[-1][2].append(text)
    return [entry | {key: "".join(texts)} if texts else entry for entry, key, texts in entries]
