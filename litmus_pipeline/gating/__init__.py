"""Turns the verified trials of an evaluation that has not halted into admit or block. No I/O.

cells.py       counts one seed's trials by category
gate.py        `decide`: every seed's cell must reach its floor, and the other reasons to block. Start here.
armed.py       the fifth proof: each probe could have failed
claims.py      what a suite may ask beyond its floors: confidence, a measured judge, a reference, a baseline
bounds.py      the least pass rate that a cell shows
trials.py      what identifies a trial, and the scenarios that a category's trials must cover
notes.py       what a decision reports and never rests on: signs of an empty test, and tokens used
comparison.py  compares a candidate with a baseline, trial by trial
"""
