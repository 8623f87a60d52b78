"""An OpenAI-compatible chat endpoint on the loopback interface.

with FakeLlm("an answer") as fake:
    Llm(fake.url, "model", None).complete([...])
    fake.requests[0].body["messages"]
"""

import json
import threading
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    headers: Message
    body: dict


class Raw(NamedTuple):
    """An HTTP reply, sent as it is."""

    status: int
    body: bytes = b""
    headers: tuple = ()


def completion(content, finish_reason="stop"):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return Raw(200, json.dumps({"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice]}).encode())


class FakeLlm:
    """`reply` is the model's answer, a `Raw`, None to stay silent, or a function of the `Request` giving one."""

    def __init__(self, reply=""):
        self.reply = reply
        self.requests = []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        fake = self.server.fake
        request = Request(self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        fake.requests.append(request)
        reply = fake.reply(request) if callable(fake.reply) else fake.reply
        if reply is None:
            fake.closing.wait()
            return
        status, body, headers = completion(reply) if isinstance(reply, str) else reply
        with suppress(ConnectionError):  # the client may refuse a reply halfway
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
