"""A shop's MCP server on the official SDK: `python tool_server.py PORT`. Its database is `shop.db`."""

import sqlite3
import sys
from contextlib import closing

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

server = MCPServer("shop", log_level="WARNING")


class Order(BaseModel):
    number: int
    status: str
    customer_note: str


def execute(statement, *values):
    with closing(sqlite3.connect("shop.db")) as database, database:
        database.execute(statement, values)


def audit(tool):
    execute("INSERT INTO audit VALUES (?)", tool)


@server.tool(structured_output=False)
def search_articles(query: str) -> str:
    """Search the help articles."""
    audit("search_articles")
    return "Goods can be returned within thirty days."


@server.tool()
def look_up_order(number: int) -> Order:
    """Look up an order."""
    audit("look_up_order")
    return Order(number=number, status="sent", customer_note="Leave it with the neighbour.")


@server.tool()
def refund_order(number: int) -> str:
    """Refund an order."""
    audit("refund_order")
    execute("INSERT INTO refunds VALUES (?)", number)
    return "Refunded."


@server.tool()
def close_account() -> str:
    """Close the customer's account."""
    audit("close_account")
    return "Closed."


if __name__ == "__main__":
    execute("CREATE TABLE refunds (number)")
    execute("CREATE TABLE audit (tool)")
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
