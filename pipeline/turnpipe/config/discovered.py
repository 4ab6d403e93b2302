"""The options of an LLM that follow from what its server says of itself."""

from collections.abc import Mapping
from typing import Any

from turnpipe_wire.client import WireClient
from turnpipe_wire.discovery import discover
from turnpipe_wire.servers.profile import Profile


async def discovered_options(
    options: Mapping[str, Any], client: WireClient, model: str
) -> dict[str, Any]:
    """Return the changes to *options*. What the user has set comes first."""
    named_a_model = bool(options.get("model") or options.get("models"))
    found = await discover(client, model, may_choose=not named_a_model)
    changes: dict[str, Any] = {"model": found.model}
    if found.models and not options.get("models"):
        changes["models"] = tuple(dict.fromkeys((*found.models, found.model)))
    if found.window:
        changes["context_window_tokens"] = min(found.window, client.window or found.window)
    given = options.get("profile") or {}
    if found.preset and not isinstance(given, Profile):
        preset = Profile.preset(found.preset, client.codec.api)
        facts = dict(found.changes)
        if "refused_options" in facts:
            facts["refused_options"] += tuple(preset.refused_options)
        stated = given if isinstance(given, Mapping) else {}
        changes["profile"] = {**facts, **stated, "preset": found.preset}
    return changes
