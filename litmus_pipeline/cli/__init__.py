"""The `litmus` command."""

import atexit
import gc
import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from litmus_pipeline.cli import commands
from litmus_pipeline.cli.terminal import EXIT_BAD_INPUT, EXIT_FAILURE, complain
from litmus_pipeline.files.locations import version
from litmus_pipeline.model.errors import InputError, LitmusError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)

for _found in pkgutil.iter_modules(commands.__path__):
    app.command()(getattr(importlib.import_module(f"{commands.__name__}.{_found.name}"), _found.name))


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
    if arguments is None:  # a process of its own, in which collecting during imports costs a third of a run
        gc.set_threshold(200_000, 20, 100)
        atexit.register(gc.freeze)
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
        sys.excepthook(*sys.exc_info())
        sys.exit(EXIT_FAILURE)
