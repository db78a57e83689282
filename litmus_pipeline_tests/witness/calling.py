"""Plain HTTP, with nothing added or decoded on the way."""

import http.client
import json
from dataclasses import dataclass
from email.message import Message
from urllib.parse import urlsplit

CHAT = {"model": "candidate", "messages": [{"role": "user", "content": "Hello."}]}


@dataclass
class HttpResponse:
    status: int
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def request(url, method, path, body=None, headers=None):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return HttpResponse(response.status, response.headers, response.read())
    finally:
        connection.close()


def post(url, document, path="/v1/chat/completions", headers=None):
    return request(
        url, "POST", path, json.dumps(document), {"Content-Type": "application/json", **(headers or {})}
    )
