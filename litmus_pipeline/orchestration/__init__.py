"""The pipeline in Dagster. No other folder imports Dagster, and no decision is made here.

assets.py, jobs.py, partitions.py   the seven assets, and the three jobs that run them
resources.py                        the store and the suite catalogue
namespace.py                        their keys and names, with a project's prefix
metadata.py, gate_pages.py          what the UI shows, and its correction when an admit is out of date
sensors/, schedules.py              what the daemon starts and stops
notifying.py, refreshing.py         two jobs that do the sensors' slow work
broken_suites.py, old_runs.py       the jobs that check the suite files, and that import old runs
definitions.py                      all of those, as `build_definitions`
in_process.py, ui.py                `litmus run` and `litmus ui`
"""
