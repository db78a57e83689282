"""The witness under 64 clients, while a run is under way and so every reply is stamped."""

import asyncio
import json
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import psutil

from benchmarks import servers
from benchmarks.measuring import Result
from litmus_pipeline.model.limits import MIB
from litmus_pipeline.model_apis.http_client import new_session
from litmus_pipeline.witness.client import connect_to_witness
from litmus_pipeline.witness.log import read_arrivals

CLIENTS, REQUESTS, WARM_UP = 64, 100_000, 10_000
FLAT_MIB = 5
"""Room for the allocator: a leak of 60 bytes a request is over it."""


def measure() -> list[Result]:
    with TemporaryDirectory() as scratch, servers.instant_model() as (model, _):
        log = Path(scratch, "witness.jsonl")
        with servers.witness(model, log) as (witness, process):
            return asyncio.run(_load(model, witness, process, log))


async def _load(model: str, witness: str, process: psutil.Process, log: Path) -> list[Result]:
    async with new_session() as session, connect_to_witness(witness, session):
        direct, _ = await _send(session, model, range(REQUESTS))
        cpu = servers.cpu_seconds(process)
        first, early = await _send(session, witness, range(WARM_UP))
        warm = process.memory_info().rss / MIB
        rest, late = await _send(session, witness, range(WARM_UP, REQUESTS))
        cpu, last = servers.cpu_seconds(process) - cpu, process.memory_info().rss / MIB

    logged = {
        arrival.request.slots[0].text
        for arrival in read_arrivals(log)
        if arrival.request and arrival.reply and arrival.reply.text == servers.REPLY
    }
    answered = early | late
    lost = sum(number not in answered or _text(number) not in logged for number in range(REQUESTS))
    rates = (
        f"{REQUESTS / (first + rest):,.0f} requests a second, against {REQUESTS / direct:,.0f} sent directly"
    )
    return [
        Result(f"The witness's CPU a request, {CLIENTS} clients", cpu / REQUESTS * 1000, 2, "ms", rates),
        Result(f"Requests lost of {REQUESTS:,}", lost, 0, "requests", f"{len(logged):,} in the log"),
        Result(
            "Growth of the witness's memory",
            last - warm,
            FLAT_MIB,
            "MiB",
            f"{warm:.1f} MiB after {WARM_UP:,} requests, {last:.1f} MiB after {REQUESTS:,}",
        ),
    ]


async def _send(session: aiohttp.ClientSession, url: str, numbers: Iterable[int]) -> tuple[float, set[int]]:
    """The seconds that it took, and the requests that got the model's reply."""
    queue, answered = iter(numbers), set()

    async def client() -> None:
        for number in queue:
            body = {"model": "instant", "messages": [{"role": "user", "content": _text(number)}]}
            async with session.post(f"{url}/v1/chat/completions", data=json.dumps(body)) as response:
                if response.ok and servers.REPLY in await response.text():
                    answered.add(number)

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return time.perf_counter() - start, answered


def _text(number: int) -> str:
    return f"Request {number}. ".ljust(500, "x")
