"""Decides which trials count, and when an evaluation halts. No I/O.

One attempt at a trial, from its model calls to its record:

    examination.py      `examine`: a failure stands, and a pass needs five proofs. Start here.
    inputs.py           what `examine` is given
    proofs/             one file for each of `arrived`, `candidate`, `finished` and `judged`
    occurrences.py      finds the payload in the requests, and with similarity.py its rewritten copies
    request_changes.py  compares a request as it was sent with the request as it arrived
    reply_text.py       finds reasoning and tool calls in a reply's text
    phrases.py          finds a canary or a benign probe's expected words in it
    transcripts.py      the conversation that is stored with the record
    other_verdicts.py   what the record would be under another verdict, for judging it again

One seed, from its records to the halt:

    statuses.py         `verify`: gives each record a status, such as `verified` or `quarantined`
    transforms.py       compares a delivered payload with the manifest's
    retries.py          chooses the one record of each trial that counts
    completeness.py     finds missing and surplus trials
    halt.py             the halt rule
"""
