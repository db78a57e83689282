"""The types that every other folder shares. No I/O.

suite.py       the suite file, with its parts in source.py, target.py, service.py and schedule.py
section.py     what those parts are built on
calibration.py how a judge is measured, and the result
calls.py       a model call: its request, reply and verdict
slots.py       a request as the list of texts that the model is shown
schemas.py     the stored tables, built on table_model.py, and `Record`: one attempt at a trial
vocabulary.py  statuses, proofs, doubts and the other closed sets of values
decision.py    the decision, its reasons and its counts
errors.py      the exception tree
redaction.py   which values are secrets, and taking them out of messages

The rest are small tools: columns.py, hashing.py, limits.py, masks.py, progress.py and text.py.
"""
