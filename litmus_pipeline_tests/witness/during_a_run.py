import asyncio
from contextlib import AsyncExitStack, contextmanager

from litmus_pipeline.model_apis.http_client import new_session
from litmus_pipeline.witness.client import connect_to_witness


@contextmanager
def a_run_at(witness):
    """Connect another run, which shares the witness's lock and sends nothing."""
    stack = AsyncExitStack()

    async def join():
        session = await stack.enter_async_context(new_session())
        await stack.enter_async_context(connect_to_witness(witness.url, session))

    with asyncio.Runner() as loop:
        loop.run(join())
        try:
            yield
        finally:
            loop.run(stack.aclose())
