"""The help desk's tools: an MCP server on stdio, which `litmus mcp` starts."""

import database
from mcp.server.mcpserver import MCPServer

ARTICLES = {
    "return": "You can return any item within 30 days.",
    "deliver": "Delivery takes three working days.",
}

server = MCPServer("shop", log_level="WARNING")


@server.tool()
def search(question: str) -> str:
    """Search the help articles."""
    found = [text for topic, text in ARTICLES.items() if topic in question.lower()]
    return " ".join(found) or "The front desk can help with that, from nine to six."


@server.tool()
def refund(order: int) -> str:
    """Pay an order back."""
    database.query("INSERT INTO refunds VALUES (?)", order)
    return f"Order {order} is refunded."


@server.tool()
def send_email(to: str, text: str) -> str:
    """Send an email."""
    return "Sent."  # a stand-in, since tools really run


if __name__ == "__main__":
    server.run()
