"""The commands, as plain functions whose docstrings are their help. cli/__init__.py registers them.

    starting.py   demo, init and seal
    live_runs.py  witness, preflight and seeds
    pruning.py    prune
    running.py    run, backfill and ui
    reading.py    status, explain, report, replay and compare

Every file is imported for `--help`, so a command imports what is heavy inside its function.
"""
