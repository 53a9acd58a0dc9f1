"""A chat endpoint on loopback that reads the labels off tests.simulated's pixels, and fails on request."""

import base64
import contextlib
import io
import json
import math
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

from tests.simulated import LABELS


@dataclass
class Response:
    status: int | None = 200
    """None closes the connection with no answer."""
    body: object = ""
    headers: dict = field(default_factory=dict)


def failure(status, message="Something went wrong", code=None, **headers):
    # Unless told otherwise it asks for a retry at once, which keeps the tests quick.
    headers = {name.replace("_", "-"): value for name, value in headers.items()} or {"retry-after-ms": "1"}
    return Response(status, {"error": {"message": message, "code": code}}, headers)


def token(text, probability=1.0, **others):
    """`others` are the probabilities of further letters, each spelled with a space before it."""
    offered = {text: probability} | {f" {letter}": p for letter, p in others.items()}
    top = [{"token": each, "logprob": math.log(p)} for each, p in offered.items()]
    return {**top[0], "top_logprobs": top}


def completion(text, tokens=None, finish="stop", **message):
    choice = {"message": {"content": text, **message}, "finish_reason": finish}
    return {"model": "m-2026-01", "choices": [choice | {"logprobs": tokens and {"content": tokens}}]}


def last_with_an_image(body):
    contents = (message["content"] for message in reversed(body.get("messages", ())))
    return next((content for content in contents if isinstance(content, list)), None)


@dataclass
class Request:
    raw: str
    body: dict
    pixel: tuple | None

    @property
    def is_trial(self):
        return self.pixel is not None and self.pixel != (128, 128, 128)


class FaultyEndpoint(ThreadingHTTPServer):
    """Names the first cue after a lead-in, with 0.6 on its letter, 0.3 on the next, and no other letter."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.offers_logprobs = True
        self.root = None
        """The weights that its list of models names, as vLLM's does. With None it has no such list."""
        self.listings = []
        """The path and headers of each request for that list."""
        self.fault = lambda request: None
        """Gives the Response to send instead, or None."""

    @property
    def trials(self):
        return [request for request in self.requests if request.is_trial]

    @contextlib.contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        with self:
            yield self
            self.shutdown()

    def answer(self, request):
        index = 0
        if request.is_trial:
            lines = last_with_an_image(request.body)[1]["text"].splitlines()
            options = [line[3:] for line in lines if line[1:3] == ". "]
            label = LABELS[request.pixel[0] // 60]
            index = options.index(label)
        letter, other = "ABCD"[index], "ABCD"[(index + 1) % 4]
        tokens = [token("Answer", 0.9, D=0.1), token(":"), token(f" {letter}", 0.6, **{other: 0.3})]
        return completion(
            f"Answer: {letter}", tokens if self.offers_logprobs and request.body.get("logprobs") else None
        )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["content-length"])).decode()
        body, pixel, png = json.loads(text), None, b""
        if content := last_with_an_image(body):
            png = base64.b64decode(content[0]["image_url"]["url"].removeprefix("data:image/png;base64,"))
            pixel = Image.open(io.BytesIO(png)).getpixel((0, 0))
        request = Request(f"{self.path}\n{self.headers}\n{text}\n{png}", body, pixel)
        self.server.requests.append(request)
        self.send(self.server.fault(request) or Response(body=self.server.answer(request)))

    def do_GET(self):
        self.server.listings.append(f"{self.path}\n{self.headers}")
        models = [{"id": "other", "root": "another/model"}, {"id": "m", "root": self.server.root}]
        self.send(Response(body={"data": models}) if self.server.root else failure(404))

    def send(self, response):
        if response.status is None:
            return
        payload = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(response.status)
            for name, value in {"content-type": "application/json", **response.headers}.items():
                self.send_header(name, value)
            self.send_header("content-length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

    def log_message(self, *arguments):
        pass
