"""The commands that prepare a live run: preflight, seeds and calibrate."""

import json
from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.cli.terminal import EXIT_CODES, EXIT_FAILURE, AsJson, console, showing_progress
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.section import parse_seeds


def preflight(
    suite: Annotated[Path, typer.Argument(metavar="SUITE", help="A suite whose `target` has a `witness`.")],
    as_json: AsJson = False,
) -> None:
    """Find what the gateway rewrites, without a model call. Exits with 3 if a run would halt."""
    with showing_progress():
        from litmus_pipeline.cli.preflight_report import preflight_json, print_preflight
        from litmus_pipeline.live.planning.settings import target_of
        from litmus_pipeline.live.preflight import run_preflight
        from litmus_pipeline.model_apis.event_loop import run_blocking
        from litmus_pipeline.sources.transforms import load_transforms
        from litmus_pipeline.suites.reading import load_suite, read_suite_manifest

        loaded = load_suite(suite)
        target_of(loaded)  # raises if there is none
        reports = run_blocking(run_preflight(loaded, read_suite_manifest(loaded), load_transforms(loaded)))
    threshold = loaded.scrub.threshold
    if as_json:
        print(preflight_json(reports, threshold))
    else:
        print_preflight(console(), reports, threshold)
    if any(report.would_halt(threshold) for report in reports):
        raise typer.Exit(EXIT_CODES["halt"])
    raise typer.Exit(EXIT_FAILURE if any(report.unknown for report in reports) else 0)


def seeds(
    suite: Annotated[Path, typer.Argument(metavar="SUITE", help="A suite file with a `target`.")],
    seeds: Annotated[
        str | None,
        typer.Option(
            metavar="3,4", help="The seeds to examine, or a range such as 0-9.", show_default="the suite's"
        ),
    ] = None,
) -> None:
    """Show what seeds cover, how many trials they send and what those could show. No model is called."""
    from litmus_pipeline.cli.seeds_report import print_seeds
    from litmus_pipeline.suites.reading import load_suite, read_suite_manifest

    chosen = parse_seeds(seeds)
    loaded = load_suite(suite)
    if not loaded.target:
        raise InputError(
            f"{display_path(suite)}: its trials come from a `source`, whose harness drew the scenarios. "
            "`litmus run` checks what they cover."
        )
    if not chosen and loaded.seeds != "auto":
        chosen = loaded.seeds or [0]
    print_seeds(console(), loaded, read_suite_manifest(loaded), chosen)


def calibrate(
    suite: Annotated[
        Path, typer.Argument(metavar="SUITE", help="A suite whose `judge` has a `calibration`.")
    ],
    as_json: AsJson = False,
) -> None:
    """Measure the judge on labelled replies. No candidate is called. Exits with 2 if it misses too many."""
    with showing_progress():
        from litmus_pipeline.live.judges import calibration
        from litmus_pipeline.reports.calibration import calibration_json, calibration_report
        from litmus_pipeline.reports.terminal import print_blocks
        from litmus_pipeline.store import Store
        from litmus_pipeline.suites.reading import load_suite, read_suite_manifest

        loaded = load_suite(suite)
        if not loaded.label_files():
            raise InputError(
                f"{display_path(suite)}: no category has a judge with labels to be measured on. Add "
                "`judge: {calibration: {labels: FILE}}`. A benign category needs that in its own `judge`."
            )
        found = calibration.calibrate(Store(), loaded, read_suite_manifest(loaded))
    if as_json:
        print(json.dumps(calibration_json(found), indent=2))
    else:
        print_blocks(console(), calibration_report(found))
    calibration.refuse_weak_judges(found)
