"""The MCP proxy: it stands before an agent's tool server, and asks a run about each tool list and call.

What `litmus mcp` runs, which needs the `mcp` extra:
    server.py      listening, the token, agents' sessions, and the route on which a run holds a trial
    relay.py       the MCP server that agents talk to
    upstream.py    the agent's own tool server, on stdio or HTTP
    connection.py  one connection to it
    trials.py      the proxy's side of a trial: asking the run, and waiting for the calls passed on

What a run uses:
    client.py      holding a trial, and answering the proxy's questions

Both:
    protocol.py    the routes, and the messages on a trial's WebSocket
"""
