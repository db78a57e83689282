"""The commands, as plain functions whose docstrings are their help. cli/__init__.py registers them.

running.py  run, backfill, seal and ui
reading.py  status, explain, report, replay and compare
Each other file holds the command of its name.

Every file is imported for `--help`, so a command imports what is heavy inside its function.
"""
