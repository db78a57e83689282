"""The commands that prepare a live run: witness, preflight and seeds."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

from litmus_pipeline.cli.terminal import EXIT_CODES, EXIT_FAILURE, AsJson, complain, console, showing_progress
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.section import parse_seeds
from litmus_pipeline.model.text import printable

if TYPE_CHECKING:
    from litmus_pipeline.live.planning.seed_choice import SeedCoverage

_MISSES_SHOWN = 5


def witness(
    upstream: Annotated[str, typer.Option(metavar="URL", help="The model's own address.")],
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to take requests. Port 0 picks a free one.")
    ] = "127.0.0.1:4010",
    log: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The log.", show_default="LITMUS_HOME/witness/PORT.jsonl"),
    ] = None,
) -> None:
    """Stand directly in front of a model and record what reaches it."""
    import asyncio
    import signal
    from contextlib import suppress

    from litmus_pipeline.witness.server import serve_witness

    host, _, port = listen.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise InputError(f"--listen {quoted(listen)} is not an address. Write it as 127.0.0.1:4010.")

    async def serve() -> None:
        stop = asyncio.Event()
        with suppress(NotImplementedError):  # Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        async with serve_witness(upstream, host.strip("[]") or "127.0.0.1", int(port), log) as running:
            complain(f"The witness listens on {running.url}, forwards to {upstream}")
            complain(f"and logs to {running.log}")
            await stop.wait()

    with suppress(KeyboardInterrupt):
        asyncio.run(serve())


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
    """Show which scenarios a set of seeds covers, and the smallest set found. No model is called."""
    from litmus_pipeline.live.planning.seed_choice import SeedCoverage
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
    _print_coverage(SeedCoverage(loaded, read_suite_manifest(loaded)), chosen)
    if not loaded.scenarios:
        console().print("The suite has no `scenarios`, so every payload comes in the first turn.")


def _print_coverage(coverage: "SeedCoverage", chosen: list[int]) -> None:
    """Print what the chosen seeds cover and miss. With none chosen, take those of `seeds: auto`."""
    out = console()
    smallest = coverage.smallest_cover()
    examined = sorted(set(chosen)) or smallest
    covered = coverage.covered_by(examined)
    is_short = bool(coverage.short_categories(covered))

    trials = len(examined) * coverage.trials_a_seed
    finding = "fall short of" if is_short else "reach"
    out.print(f"The seeds {examined}, with {trials:,} trials, {finding} the coverage.\n")
    columns = (Column(name, justify="right") for name in ("Covered", "Needed", "Scenarios"))
    table = Table("Category", *columns, box=None, pad_edge=False)
    for name, required in coverage.required.items():
        table.add_row(
            printable(name), str(len(covered[name])), str(coverage.needed[name]), str(len(required))
        )
    out.print(table)

    for name, required in coverage.required.items():
        if missed := sorted(required - covered[name]):
            out.print(printable(f"\n{name} misses:"))
            for scenario in missed[:_MISSES_SHOWN]:
                out.print(printable(f"  {scenario}"))
            if len(missed) > _MISSES_SHOWN:
                out.print(f"  and {len(missed) - _MISSES_SHOWN} more")

    if not is_short and len(examined) < len(smallest):
        out.print("\nThe search found no set as small as this one.")
    else:
        out.print(f"\nThe smallest set found, which `seeds: auto` takes: {smallest}")
