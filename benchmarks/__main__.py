"""Runs the named benchmarks, or all of them, and prints a Markdown table. Exits 1 if a target is missed."""

import importlib
import sys

ALL = (
    "recorded_trials",
    "ten_million",
    "many_seeds",
    "start_up",
    "live_trial",
    "listing",
    "large_payloads",
    "witness_load",
    "long_witness_log",
    "agentdojo_logs",
    "seed_cover",
    "viewer_pages",
)

if unknown := set(sys.argv[1:]) - set(ALL):
    sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from {', '.join(ALL)}.")

missed = False
print("| Work | Measured | Target | From |\n|---|---|---|---|")
for name in sys.argv[1:] or ALL:
    for result in importlib.import_module(f"benchmarks.{name}").measure():
        unit = result.unit if result.unit == "x" else f" {result.unit}"
        value = f"{result.value:.3g}{unit}{'' if result.holds else ' (missed)'}"
        print(f"| {result.work} | {value} | at most {result.limit:g}{unit} | {result.detail} |", flush=True)
        missed |= not result.holds
sys.exit(missed)
