"""The viewer's routes. It listens on loopback, answers only GET and HEAD, and refuses another `Host`."""

import asyncio
import gc
import re
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

import pyarrow as pa
from aiohttp import web
from aiohttp.typedefs import Handler

from litmus_pipeline.model.errors import HaltedError, InputError, LitmusError, StaleError
from litmus_pipeline.reports.links import trials_path
from litmus_pipeline.viewer.catalog import MOST_REPORTS, Catalog
from litmus_pipeline.viewer.list_page import SUITES_A_PAGE, by_suite, list_page
from litmus_pipeline.viewer.rendering import BadQueryError, Query, render
from litmus_pipeline.viewer.report_page import report_page
from litmus_pipeline.viewer.trend_page import DEFAULT_NIGHTS, NIGHTS_BEFORE, trend_page
from litmus_pipeline.viewer.trial_pages import trial_page, trials_page

_Page = Callable[..., str]
_Result = TypeVar("_Result")

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
"""Any port, for a tunnel. Another name may be a web page's own, which its owner has pointed at loopback."""
_HEADERS = {
    "Cache-Control": "no-store",  # the browser's Back must not bring an outdated admit
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_LONGEST_ADDRESS = 65_536
_LONGEST_START_SECONDS = 5


def _no_such_page(*_: object, **__: object) -> str:
    raise InputError("There is no such page.")


ROUTES: dict[str, _Page] = {
    "/": list_page,
    "/suites/{suite}": trend_page,
    "/evaluations/{name}": report_page,
    "/evaluations/{name}/trials": trials_page,
    "/evaluations/{name}/trials/{trial:[^/]+}": trial_page,
    "/{path:.*}": _no_such_page,
}


@asynccontextmanager
async def serve_viewer(port: int) -> AsyncIterator[str]:
    """Serve the store while the block runs, and give the address. Port 0 picks a free one."""
    pages = _Pages()
    app = web.Application(middlewares=[_guard])
    app.add_routes(web.get(path, partial(pages.answer, page)) for path, page in ROUTES.items())
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=True, shutdown_timeout=1, max_line_size=_LONGEST_ADDRESS
    )
    await runner.setup()
    has_list = asyncio.Event()
    reading_ahead = asyncio.create_task(pages.read_ahead(has_list))
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(has_list.wait(), _LONGEST_START_SECONDS)
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            raise InputError(
                f"Cannot listen on 127.0.0.1:{port}: {error.strerror}. Choose another --port."
            ) from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        reading_ahead.cancel()
        await runner.cleanup()
        pages.close()


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="The viewer answers only at 127.0.0.1 or localhost.\n")
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response


class _Pages:
    """Draws one page at a time on a thread of its own, so that many requests need no more memory than one."""

    def __init__(self) -> None:
        self._catalog = Catalog()
        self._thread = ThreadPoolExecutor(1)

    async def answer(self, page: _Page, request: web.Request) -> web.Response:
        status, text = await self._run(self._draw, page, request.query, dict(request.match_info))
        return web.Response(status=status, text=text, content_type="text/html")

    async def read_ahead(self, has_list: asyncio.Event) -> None:
        """Prepare the list, the newest reports and the trends, in small steps between the requests."""
        await self._run(self._draw, list_page, {}, {})
        has_list.set()
        with suppress(LitmusError):  # a page that meets it will say so
            suites = list(by_suite(await self._run(self._catalog.listings)).values())[:SUITES_A_PAGE]
            for listings in suites[:MOST_REPORTS]:
                await self._run(self._draw, report_page, {}, {"name": listings[0].name})
            for age in range(DEFAULT_NIGHTS + NIGHTS_BEFORE):
                for listings in suites:
                    await self._run(self._catalog.overviews, listings[age : age + 1])

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def _run(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    def _draw(self, page: _Page, query: Query, path: dict[str, str]) -> tuple[HTTPStatus, str]:
        try:
            self._catalog.reopen()
            return HTTPStatus.OK, page(self._catalog, query, **path)
        except BadQueryError as error:
            status, message = HTTPStatus.BAD_REQUEST, str(error)
        except InputError as error:
            status, message = HTTPStatus.NOT_FOUND, str(error)
        except (StaleError, HaltedError) as error:
            status, message = (
                HTTPStatus.CONFLICT,
                f"It changed while it was read. Load the page again. {error}",
            )
        except LitmusError as error:
            status, message = HTTPStatus.INTERNAL_SERVER_ERROR, str(error)
        finally:
            gc.collect(0)  # the command seldom collects, and garbage in a cycle may hold Arrow's buffers
            pa.default_memory_pool().release_unused()
        way_back = trials_path(path["name"]) if status == HTTPStatus.BAD_REQUEST and "name" in path else "/"
        return status, render(self._catalog, "error.html", status=status, message=message, way_back=way_back)
