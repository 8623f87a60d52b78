"""The `memroute` command. Commands import what they need when they run, so that `--help` answers at once."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from memroute.cli import access, archive, catchup, facts, query, retention, serve, setup, status, transfer
from memroute.cli.common import complain
from memroute.errors import InvalidInputError, MemrouteError

app = typer.Typer(
    help="Memory for chatbots that live on several platforms.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print chat text
)
for group in (setup, serve, transfer, status, query, catchup, facts, access, archive, retention):
    app.add_typer(group.app)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"memroute {version('memroute')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Declares the options that come before a command."""


def _check_arguments() -> None:
    for place, argument in enumerate(sys.argv[1:], 1):
        try:
            argument.encode()
        except UnicodeEncodeError:
            if not os.path.lexists(argument):  # a file may have been named under any encoding
                raise InvalidInputError(f"argument {place} is not UTF-8; check the terminal's encoding") from None


def main() -> None:
    # A batch makes many objects and few cycles. At Python's defaults, collecting them takes a tenth of a long ingest.
    gc.set_threshold(100_000, 20, 20)
    # Unlike the library, the command may set these for its whole process. BLAS's idle threads would waste other cores.
    for name in ("OPENBLAS_NUM_THREADS", "ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
        os.environ.setdefault(name, "1")
    atexit.register(gc.freeze)  # or the collector would walk every library's objects several times at exit
    try:
        _check_arguments()
        app()
    except MemrouteError as error:
        complain(f"memroute: {error}")
        raise SystemExit(1) from None
    except OSError as error:
        complain(f"memroute: {error.filename}: {error.strerror}" if error.filename else f"memroute: {error}")
        raise SystemExit(1) from None
