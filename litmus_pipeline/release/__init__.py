"""Releasing on an admit: checking that it is the admit that a deploy needs, and signing it.

requirements.py  what a deploy asks of an admit, and the one rule that compares the two
admits.py        asking the store: `litmus status` with checks, and `require_admit`
attestation.py   the statement that `litmus attest` signs and `litmus verify` reads, with no store
signing.py       keys, and the DSSE envelope
"""
