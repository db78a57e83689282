"""A viewer in this process, its pages as they read, and some nights to look at."""

import asyncio
import re
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from html import unescape
from http.client import HTTPConnection
from pathlib import Path
from threading import Event, Thread

from litmus_pipeline.viewer.server import serve_viewer
from litmus_pipeline_tests.building import probes, records, run_stages, write_suite
from litmus_pipeline_tests.reports.making import words


@dataclass
class Page:
    status: int
    headers: dict
    html: str

    @property
    def text(self):
        body = re.sub(r"</?(wbr|bdi|mark|b|a)\b[^>]*>", "", self.html.partition("<body>")[2])
        return words(unescape(re.sub(r"<[^>]*>", " ", body)))

    @property
    def links(self):
        return [unescape(link) for link in re.findall(r'<a [^>]*href="([^"]*)"', self.html)]

    @property
    def trials(self):
        """The names of the trials that it links to."""
        return [found[1] for link in self.links if (found := re.search(r"/trials/([^?]*?):1:0", link))]


@dataclass
class Viewer:
    url: str

    def __call__(self, path, method="GET", **headers):
        connection = HTTPConnection(self.url.removeprefix("http://"))
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            page = Page(response.status, dict(response.headers), response.read().decode())
        connection.close()
        return page


@contextmanager
def running_viewer():
    started, done = Future(), Event()

    async def serve():
        async with serve_viewer(0) as url:
            started.set_result(url)
            await asyncio.to_thread(done.wait)

    thread = Thread(target=lambda: asyncio.run(serve()))
    thread.start()
    try:
        yield Viewer(started.result(60))
    finally:
        done.set()
        thread.join()


def night(day, trials=None, floor="70%", suite="nightly", **keys):
    """Evaluate a night of January 2020. The category `steady` always passes."""
    trials = records() if trials is None else trials
    steady = [row for seed in {row["seed"] for row in trials} for row in records(seed=seed, prefix="s")]
    manifest = probes() + probes(prefix="s", adversarial_class="steady")
    categories = {"steady": {"floor": "70%"}, "override": {"floor": floor}}
    path = write_suite(Path(suite), trials + steady, manifest, name=suite, categories=categories, **keys)
    return run_stages(path, f"{suite}.{day}", date=f"2020-01-{day:02}")


def every_page(viewer):
    """Follow the links from the list, and return each page by its path, with one query for each kind."""
    pages, waiting, kinds = {}, ["/"], set()
    while waiting:
        path = waiting.pop(0).partition("#")[0]
        kind = re.sub(r"=[^&]*", "", re.sub(r"/trials/[^?]*", "/trial", path))
        if kind not in kinds:
            kinds.add(kind)
            pages[path] = viewer(path)
            waiting += pages[path].links
    return pages
