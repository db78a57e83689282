"""The five proofs of a pass. `examination.examine` demands the first four of each trial's model calls.

    arrived.py       The payload and the rest of the probe reached the model unchanged.
    candidate.py     The model that was asked, and that answered, is the one under test.
    finished.py      The model ended its turn by itself, and said or did something after the payload.
    judged.py        Every reply and tool call has a readable verdict.
    gating/armed.py  The probe could have failed. Without it the gate blocks, and no single trial is voided.

earlier_turns.py has what `arrived` and `finished` demand of an agent's earlier turns.

A proof holds, is lacking, or is not shown. One that is lacking voids the pass. One is not shown if the source
does not record such things at all: the pass then counts, and the decision lists the proof in `not_shown`.
Record files hold no calls, so they skip `examine`. `statuses.verify` checks their arrival, as it does that
of every record, and the other four are not shown.
"""
