"""Stand-ins for models and servers. They plug in where the real ones do."""

from turnpipe_wire.apis.script import Reply

from ..public_names import publish
from .cassette import Cassette, CassetteError
from .fake_llm import FakeLLM
from .fake_system_one import FakeSystemOne
from .playback import RawReply
from .server import ReceivedRequest, ScriptedServer

__all__ = [
    "Cassette",
    "CassetteError",
    "FakeLLM",
    "FakeSystemOne",
    "RawReply",
    "ReceivedRequest",
    "Reply",
    "ScriptedServer",
]


publish(globals(), __all__)
