"""The contract of an API's server role. An API has one if its folder has `server.ROLE`."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from turnpipe_wire.decode.decoder import Raw

from .importer import FieldRules, Importer
from .renderer import Renderer


class ServerRole(Struct, frozen=True, kw_only=True):
    """All that is particular to one API when turnpipe is the server."""

    # This takes from a body all that it has a name for, and `rules` sorts out what it leaves.
    parse: Callable[[Raw, Importer], None]
    rules: FieldRules
    # The field that holds the conversation.
    history_field: str
    renderer: type[Renderer]
    # A client can forge the opaque state that it returns. So only these fields of it go upstream,
    # for "reasoning", "text" and "call". Each has the values that it may have, or None for any.
    state_fields: Mapping[str, Mapping[str, tuple[str | None, ...] | None]]
    # A call's state is worth a block of its own only if it has this field.
    vital_call_field: str | None = None
