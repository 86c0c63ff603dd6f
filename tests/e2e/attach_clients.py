"""Clients of Attach, made of stock gRPC and WebSocket libraries as doc/attach.md describes.

Both give and take messages as dictionaries, with `data` as bytes.
"""

import base64
import json
import queue
import time
from urllib.parse import urlencode

import grpc
import websocket
from google.protobuf.json_format import MessageToDict
from harness import DEADLINE_SECONDS, wait_until

BYTES_KEYS = ("data", "error_data")


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status, self.message = status, message


class Client:
    def __init__(self):
        self.screen, self.notices, self.step, self.end = bytearray(), [], None, None

    def read(self):
        """Takes in one message."""
        message = self.receive()
        assert message is not None, f"the stream ended after {self.screen[-500:]}, {self.end}"
        self.step = message.get("attached", self.step)
        self.end = message.get("end", self.end)
        self.screen += message.get("data", b"")
        self.notices += [message["notice"]] if "notice" in message else []
        return message

    def read_until(self, condition):
        deadline = time.monotonic() + DEADLINE_SECONDS  # Pings would keep it reading for ever.
        while not condition():
            assert time.monotonic() < deadline, f"still waiting after {self.screen[-500:]}"
            self.read()
        return self

    def expect(self, text):
        """Reads up to the text, and gives what came before it."""
        self.read_until(lambda: text.encode() in self.screen)
        before, _, self.screen = self.screen.partition(text.encode())
        return before.decode()

    def attached(self):
        return self.read_until(lambda: self.step is not None)

    def type(self, text):
        self.send(data=text.encode())

    def finish(self):
        """The step's end, after which the call must end well."""
        self.read_until(lambda: self.end)
        while (message := self.receive()) is not None:
            assert message.keys() <= {"received"}, message
        return self.end

    def failure(self):
        try:
            self.read_until(lambda: False)
        except Refused as refusal:
            return refusal


class Grpc(Client):
    def __init__(self, steps, url, token, first):
        super().__init__()
        self.steps, self.requests = steps, queue.SimpleQueue()
        options = [("grpc.enable_http_proxy", 0), ("grpc.default_authority", "localhost")]
        self.channel = grpc.insecure_channel(url.removeprefix("http://"), options)
        attach = self.channel.stream_stream(
            "/lattice.v1.StepService/Attach",
            steps.StepInput.SerializeToString,
            steps.StepOutput.FromString,
        )
        self.send(**first)
        self.call = attach(
            iter(self.requests.get, None),
            metadata=[("authorization", f"Bearer {token}")] if token else [],
            timeout=DEADLINE_SECONDS,
        )

    def send(self, **fields):
        self.requests.put(self.steps.StepInput(**fields))

    def half_close(self):
        self.requests.put(None)

    def receive(self):
        try:
            output = next(self.call, None)
        except grpc.RpcError as error:
            status = dict(error.trailing_metadata() or ()).get("lattice-status")
            raise Refused(status or error.code().name.lower(), error.details()) from None
        if output is None:
            return None
        message = {field.name: value for field, value in output.ListFields()}
        if not message:
            self.send()
        if "end" in message:
            message["end"] = MessageToDict(output.end, True, True)
            message["end"]["state"] = message["end"]["state"].rpartition("_")[2].title()
        return message

    def close(self):
        self.call.cancel()
        self.half_close()
        self.channel.close()


class Web(Client):
    def __init__(self, url, token, path, query=None, **options):
        super().__init__()
        self.pings, self.close_code = 0, None
        self.socket = websocket.create_connection(
            f"{url.replace('http', 'ws', 1)}/v1/{path}?{urlencode(query or {}, doseq=True)}",
            timeout=DEADLINE_SECONDS,
            header=[f"Authorization: Bearer {token}"] if token else [],
            http_no_proxy=["*"],
            **options,
        )

    def send(self, **fields):
        if fields.keys() == {"data"}:
            self.socket.send_binary(fields["data"])
        else:
            self.socket.send(json.dumps(fields, default=lambda b: base64.b64encode(b).decode()))

    def receive(self):
        opcode, payload = self.socket.recv_data(control_frame=True)
        if opcode == websocket.ABNF.OPCODE_CLOSE:
            self.close_code = int.from_bytes(payload[:2], "big")
            return None
        if opcode != websocket.ABNF.OPCODE_TEXT:
            self.pings += opcode == websocket.ABNF.OPCODE_PING
            return {"data": payload} if opcode == websocket.ABNF.OPCODE_BINARY else {}
        message = json.loads(payload)
        if "error" in message:
            assert self.receive() is None
            raise Refused(message["error"]["status"], message["error"]["message"])
        return message | {
            key: base64.b64decode(message[key]) for key in BYTES_KEYS if key in message
        }

    def closed(self):
        """The close code, which is 0 if the frame has none."""
        wait_until(lambda: self.receive() is None)
        return self.close_code

    def close(self):
        self.socket.shutdown()


class Resumable(Client):
    """Numbers and acknowledges, and comes back. `connect` makes a client from a first message."""

    def __init__(self, connect, start):
        super().__init__()
        self.connect, self.start = connect, start | {"resumable": True}
        self.unacknowledged, self.sequence, self.received = [], 0, 0
        self.link, self.is_joined, self.connections = None, False, 0

    def send(self, **fields):
        self.sequence += 1
        self.unacknowledged.append(fields | {"sequence": self.sequence})
        if self.is_joined:
            self.link.send(**self.unacknowledged[-1])

    def drop(self):
        self.link.close()
        self.link, self.is_joined = None, False

    def receive_any(self):
        while True:
            self.link = self.link or self.connect({"start": self.start, "received": self.received})
            try:
                return self.link.receive()
            except Refused as refusal:
                if refusal.status != "unavailable":
                    raise
                self.drop()

    def receive(self):
        message = self.receive_any()
        if message is None:
            return None
        done = message.get("received", 0)
        self.unacknowledged = [each for each in self.unacknowledged if each["sequence"] > done]
        if "attached" in message:
            self.start = {"id": self.start["id"], "step": message["attached"], "resumable": True}
            self.is_joined, self.connections = True, self.connections + 1
            for each in self.unacknowledged:
                self.link.send(**each)
        if "sequence" in message:
            if message["sequence"] <= self.received:
                return {}
            self.received = message["sequence"]
            self.link.send(received=self.received)
        return message
