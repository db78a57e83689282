"""A webhook on loopback that keeps what it is sent."""

from contextlib import contextmanager

from aiohttp import web

from litmus_pipeline_tests.live.scripted import served

NOTIFY = {"webhook_env": "HOOK"}


class Webhook:
    url: str

    def __init__(self):
        self.texts, self.status = [], 200

    async def handle(self, request):
        if request.path == "/welcome":  # where a redirect leads
            return web.Response()
        if self.status == 200:
            self.texts.append((await request.json())["text"])
        return web.Response(status=self.status, headers={"Location": "/welcome"})

    def headlines(self, name=""):
        return [line for text in self.texts if name in (line := text.splitlines()[0])]


@contextmanager
def webhook():
    with served(Webhook()) as hook:
        yield hook
