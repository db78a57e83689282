"""The `litmus` command.

__init__.py      the list of commands, and the exit code of each kind of error
commands/        the commands
terminal.py      stdout and stderr: results, progress, errors and exit codes
streams.py       making those two safe from a closed pipe, and stderr from secrets
serving.py       running a server until it is stopped
report_files.py  the files of `--html`, `--junit` and `--markdown`

The others hold the work of one command each: demonstration.py, drafting.py, preflight_report.py and
seeds_report.py.
"""

import atexit
import gc
import os
import sys
import traceback
from typing import Annotated

import typer

from litmus_pipeline.cli.commands import (
    live_runs,
    proxies,
    pruning,
    reading,
    releasing,
    running,
    starting,
    viewing,
)
from litmus_pipeline.cli.streams import guard_streams
from litmus_pipeline.cli.terminal import EXIT_BAD_INPUT, EXIT_FAILURE, complain
from litmus_pipeline.files.locations import version
from litmus_pipeline.model.errors import InputError, LitmusError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)

# `--help` lists the commands in this order.
app.command()(releasing.attest)
app.command()(running.backfill)
app.command()(live_runs.calibrate)
app.command()(reading.compare)
app.command()(starting.demo)
app.command()(reading.explain)
app.command()(starting.init)
app.command()(proxies.mcp)
app.command()(live_runs.preflight)
app.command()(pruning.prune)
app.command()(reading.replay)
app.command()(reading.report)
app.command()(running.run)
app.command()(starting.seal)
app.command()(live_runs.seeds)
app.command()(reading.status)
app.command()(viewing.trials)
app.command()(running.ui)
app.command()(releasing.verify)
app.command()(viewing.view)
app.command()(proxies.witness)


def _show_version(asked: bool) -> None:
    if asked:
        print(version())
        raise typer.Exit


@app.callback()
def _litmus(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Turn adversarial safety benchmark runs into a release decision that can be trusted.

    Exit codes: 0 admit, 1 block or stale, 2 bad input, 3 halt, 4 any other failure.
    """


def main(arguments: list[str] | None = None) -> None:
    """Run a command, by default the process's own, and exit with its code."""
    if arguments is None:
        # The process is ours to tune. Collecting garbage during imports would cost a third of a run.
        gc.set_threshold(1_500_000 if sys.argv[1:2] == ["run"] else 200_000, 20, 100)  # it imports the most
        atexit.register(gc.freeze)
        # Arrow's allocator would give memory back after each batch, and ask for it again.
        os.environ.setdefault("MIMALLOC_PURGE_DELAY", "1000")
        guard_streams()
    try:
        app(arguments, prog_name="litmus")
    except InputError as error:
        complain(str(error))
        sys.exit(EXIT_BAD_INPUT)
    except (LitmusError, OSError) as error:
        complain(str(error))
        sys.exit(EXIT_FAILURE)
    except Exception:
        # Python would exit with 1, which means a block.
        sys.stderr.write(traceback.format_exc())  # in one piece, so that no secret is split
        sys.exit(EXIT_FAILURE)
