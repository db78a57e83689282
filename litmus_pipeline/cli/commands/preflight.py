from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.cli.terminal import EXIT_CODES, EXIT_FAILURE, AsJson, console, showing_progress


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
        from litmus_pipeline.stages.manifest import read_suite_manifest
        from litmus_pipeline.suites.reading import load_suite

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
