"""The witness: a recording proxy that stands directly in front of the model, behind every gateway.

What `litmus witness` runs:
    server.py        listening, and the routes on which runs read the log and take the lock
    addresses.py     checking `--upstream` and `--listen`
    proxy.py         logging and forwarding one request
    compression.py   decompressing a request's body
    dry_run.py       answering a preflight's requests in the model's place
    past_replies.py  telling whether the model ever gave a reply

What a run uses:
    client.py        following the log of a running witness
    matching.py      deciding which arrivals belong to which trial's requests

Both:
    access.py        the token and signing in with it, which the MCP proxy shares
    log.py           the log's format, and `Arrival`: one request that reached the witness, with its reply
    correlation.py   marks and receipts, the two ids that tie a request to its arrival
"""
