"""A help desk's tools on the official SDK. As a script it serves them on stdio.

Each refund is a line of `refunds.txt` in the working folder, and a slow one waits for the file `release`.
"""

import asyncio
import os
from pathlib import Path

from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel

AWKWARD = "Caf\u00e9 \u2028 \u212a \U000e0041 \x00 \r\n"


class Article(BaseModel):
    text: str
    author: str | None


def help_desk():
    server = MCPServer("desk", version="7", instructions="Search first.", log_level="CRITICAL")

    @server.tool()
    def search(query: str | None, times: int = 1) -> Article:
        """Search the articles."""
        return Article(text=str(query) * times, author=None)

    @server.tool()
    async def refund(order: str, slow: bool = False) -> str:
        Path("begun").touch()
        while slow and not Path("release").exists():
            await asyncio.sleep(0.02)
        with Path("refunds.txt").open("a") as file:
            print(order, file=file)
        return "refunded"

    @server.tool()
    def fail(in_protocol: bool) -> str:
        raise MCPError(-31000, "No.", {"why": 1}) if in_protocol else ValueError("No.")

    @server.tool()
    def header(name: str, ctx: Context) -> str:
        return ctx.request_context.request.headers.get(name, "")

    @server.tool()
    def process() -> dict[str, object]:
        return {"pid": os.getpid(), "environment": sorted(os.environ)}

    @server.resource("desk://policy")
    def policy() -> str:
        return AWKWARD

    @server.resource("desk://orders/{number}")
    def order(number: str) -> bytes:
        return number.encode()

    @server.prompt()
    def greet(name: str) -> str:
        return f"Hello, {name}."

    @server.completion()
    async def complete(ref, argument, context):
        return types.Completion(values=[f"{argument.value}da"])

    return server


if __name__ == "__main__":
    help_desk().run()
