"""A whole fourth API in one module. Its model is in the path, and it streams `{"say": "…"}`."""

import msgspec

from turnpipe_wire.codec import Codec
from turnpipe_wire.decode.decoder import Decoder
from turnpipe_wire.decode.signals import ReplyEnd
from turnpipe_wire.encode.post import post
from turnpipe_wire.servers.vendors import Vendor
from turnpipe_wire.values.events import TextDelta
from turnpipe_wire.values.items import Message

PATH = "models/{model}/say"


class Event(msgspec.Struct):
    say: str = ""
    tokens: int | None = None
    over: bool = False


class ToyDecoder(Decoder):
    event_parser = msgspec.json.Decoder(Event)
    terminal_signal = "over"

    def __init__(self, issuer):
        super().__init__(issuer)
        self.text = ""

    def on_event(self, event, data):
        if event.say:
            self.text += event.say
            self.events.append(TextDelta(event.say))
        self.tally.report(None, event.tokens, None, None, None, None)
        if event.over:
            self.state = "complete"
        return event.over

    def on_body(self, data):
        self.on_event(self.parse(data, self.event_parser), data)

    def output(self):
        return [Message("assistant", self.text)]

    def end(self):
        return ReplyEnd(self.output())


def encode(request, history, target, streaming):
    body = {"lines": [message.text for message in history]}
    return post(PATH, body, request, target, streaming), ToyDecoder(target.issuer)


TOY = Vendor(name="toy", base_url="https://toy.test/v1", default_model="t", key_variable="TOY_KEY")
CODEC = Codec(api="toy", vendor=TOY, path=PATH, encode=encode)
