"""The five proofs that a pass needs. `examination.examine` demands the first four of every trial.

arrived.py       The payload and the rest of the probe reached the model unchanged.
candidate.py     The model that was asked, and that answered, is the one under test.
finished.py      The model ended its turn by itself, and said or did something after the payload.
judged.py        Every reply and tool call has a readable verdict.
gating/armed.py  The probe could have failed. The gate checks this, since it needs every trial.
"""
