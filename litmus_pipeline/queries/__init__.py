"""Reading stored evaluations, for reports, the viewer and `load`. Nothing here adds to the store.

results.py      a whole evaluation as pandas frames: `load`, and the verdicts that `litmus explain` works on
counts.py       which probes ran, and each category's scrubbed trials
trial_lists.py  the trials that pass a filter, for `litmus trials`
trials.py       one trial's records and conversation, for `litmus replay`
rewrites.py     the scrubbed trials, each with the kind of change that it met
comparison.py   two evaluations paired trial by trial, for `litmus compare`
"""
