"""The keys of what the commands and functions give, other than a decision, as found in small examples."""

import json
import os
from contextlib import chdir, redirect_stdout, suppress
from dataclasses import fields
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from unittest.mock import patch

import typer

from litmus_pipeline import LitmusTrial, load, run_trial
from litmus_pipeline.cli import main
from litmus_pipeline.cli.commands.running import _show_old_runs_and_exit
from litmus_pipeline.cli.preflight_report import preflight_json
from litmus_pipeline.gating.comparison import DefendedPairs
from litmus_pipeline.live.preflight import ClassReport, ProbeCheck
from litmus_pipeline.model.calibration import Calibration, MissedRow
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.reports.calibration import calibration_json
from litmus_pipeline.reports.overviews import OldRun
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline_tests.building import records, run_stages, write_suite


def outputs():
    for name, example in (_from_a_store() | _without_a_store()).items():
        yield from (f"output {name} {path}" for path in key_paths(example))


def key_paths(value, path=""):
    """Yield the dotted path of each key in a JSON value. A list stands for its items."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}{key}"
            yield from key_paths(inner, f"{path}{key}.")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from key_paths(item, path)


def _printed(function, *arguments):
    with TemporaryFile("w+") as out:
        with redirect_stdout(out), suppress(SystemExit, typer.Exit):
            function(*arguments)
        out.seek(0)
        return json.load(out)


def _from_a_store():
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        patch.dict(os.environ, LITMUS_HOME=folder, LITMUS_STORE=""),
    ):
        run_stages(write_suite(Path(folder), records()), "a")
        run_stages(write_suite(Path(folder), records(failed=1)), "b")
        lines = ("compare a b", "trials b", "prune --older-than 0s")
        found = {line.split()[0]: _printed(main, [*line.split(), "--json"]) for line in lines}
        results = load("b")
    found["compare"]["categories"][0]["defended"] = dict.fromkeys(each.name for each in fields(DefendedPairs))
    return found | {
        "load()": {"trials": dict.fromkeys(results.trials), "cells": dict.fromkeys(results.cells)}
    }


def _without_a_store():
    check = ProbeCheck("p", "user", "mutated", "a", "b", None, None, None)
    counts = {"failures": 1, "caught": 0, "passes": 0, "false_alarms": 0}
    missed = [MissedRow(line=1, payload="a", response="b")]
    calibration = Calibration(judge="j", categories=[], labels="l", min_recall="1", missed=missed, **counts)
    undecided = [OldRun("e", Launch("suite.yaml"), result) for result in (None, InputError("no"))]
    return {
        "preflight": json.loads(preflight_json([ClassReport("c", 1, [check], {})], Fraction(0))),
        "calibrate": calibration_json([calibration]),
        "backfill --each": _printed(_show_old_runs_and_exit, undecided, True),
        "run_trial()": run_trial(LitmusTrial("t", "c", "a", sha256("a")), "a", []),
    }
