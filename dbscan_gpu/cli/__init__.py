"""The `dbscan-gpu` command.

A command imports NumPy and the rest inside its function, so that `--help` returns quickly.
"""

import gc
from typing import Annotated

import typer

from dbscan_gpu.cli.cluster import cluster
from dbscan_gpu.cli.demo import demo
from dbscan_gpu.cli.devices import devices
from dbscan_gpu.cli.eps import eps
from dbscan_gpu.cli.terminal import handle_command_errors, open_closed_streams, write_stdout

app = typer.Typer(
    help="Fast, exact DBSCAN for point clouds and tables.",
    no_args_is_help=True,
    add_completion=False,
    # Plain help: loading rich would double the time that it takes.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (cluster, eps, demo, devices):
    app.command()(handle_command_errors(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        write_stdout(f"dbscan-gpu {version('dbscan-gpu')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line."""
    open_closed_streams()
    try:
        app(prog_name="dbscan-gpu")
    finally:
        # Otherwise Python would scan all of Numba's objects for garbage at exit.
        gc.freeze()
