"""Terminal output: results on stdout and everything else on stderr, all as plain text."""

import functools
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import perf_counter
from typing import Any, TextIO

import typer

logger = logging.getLogger(__name__)


DEBUG_LOGGER_NAMES = ("dbscan_gpu", "dbscan_gpu_kernels")

# It logs only after a cache miss.
COMPILER_LOGGER_NAME = "dbscan_gpu_kernels.cpu.jit"
COMPILATION_NOTICE = (
    "compiling the CPU kernels for this kind of input; later runs load them from the cache"
)


def open_closed_streams() -> None:
    """Open closed standard streams on the null device, so that no output gets their descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def write_stdout(line: str) -> None:
    try:
        _write_line(sys.stdout, line)
    except BrokenPipeError:
        pass  # The reader, such as `head`, has closed the pipe.
    except OSError as error:
        raise OSError(f"cannot write to stdout: {error.strerror}") from error


def write_stderr(line: str) -> None:
    with suppress(OSError):
        _write_line(sys.stderr, line)


def show_warnings(messages: Iterable[str]) -> None:
    """Show each distinct message once."""
    for message in dict.fromkeys(messages):
        write_stderr(f"warning: {message}")


def is_progress_enabled() -> bool:
    # A progress bar would overwrite the lines of the debug log.
    return sys.stderr.isatty() and not logger.isEnabledFor(logging.DEBUG)


@contextmanager
def track_phase(phase: str) -> Iterator[Callable[[float], None]]:
    """Log the block's duration, and on a terminal show the fraction that it reports."""
    start_time = perf_counter()
    if is_progress_enabled():
        from dbscan_gpu.runtime.progress import PhaseProgressBar

        with PhaseProgressBar(transient=True) as bar:
            bar.begin_phase(phase)
            yield bar.report_progress
    else:
        yield lambda fraction: None
    logger.debug("phase: %s took %.3g s", phase, perf_counter() - start_time)


def handle_command_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` to print expected errors in one line, and to apply its `debug` option."""

    @functools.wraps(command)
    def run_command(**options: Any) -> None:
        is_debug = options["debug"]
        try:
            with (
                warnings.catch_warnings(),
                _attach_handler(_CompilationHandler(), [COMPILER_LOGGER_NAME]),
                _attach_handler(_StderrHandler(), DEBUG_LOGGER_NAMES if is_debug else []),
            ):
                warnings.showwarning = lambda message, *_, **__: show_warnings([str(message)])
                command(**options)
        except (typer.Exit, typer.Abort):
            raise
        except (ValueError, OSError, MemoryError, ImportError, RuntimeError) as error:
            if is_debug:
                _show_traceback(error)
            write_stderr(f"error: {str(error) or 'there is not enough memory'}")
            raise typer.Exit(1) from error

    return run_command


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        write_stderr(f"debug: {record.name}: {record.getMessage()}")


class _CompilationHandler(logging.Handler):
    """Shows `COMPILATION_NOTICE` for the first record."""

    has_shown_notice = False

    def emit(self, record: logging.LogRecord) -> None:
        if self.has_shown_notice:
            return
        self.has_shown_notice = True
        if is_progress_enabled():
            # Overwrite the progress bar, which is shorter and is drawn again on the next line.
            with suppress(OSError):
                sys.stderr.write("\r")
        write_stderr(COMPILATION_NOTICE)


@contextmanager
def _attach_handler(handler: logging.Handler, logger_names: Iterable[str]) -> Iterator[None]:
    """Pass the loggers' records from DEBUG up to `handler`."""
    with ExitStack() as cleanup:
        for package_logger in map(logging.getLogger, logger_names):
            cleanup.callback(package_logger.setLevel, package_logger.level)
            cleanup.callback(package_logger.removeHandler, handler)
            package_logger.setLevel(logging.DEBUG)
            package_logger.addHandler(handler)
        yield


def _show_traceback(error: BaseException) -> None:
    for entry in traceback.format_exception(error):
        # Only stack frames span lines. A line break in a message may come from a file, so it is
        # escaped.
        is_frame = entry.startswith('  File "')
        for line in entry.splitlines() if is_frame else [entry.strip("\n")]:
            write_stderr(line)


def _write_line(stream: TextIO, line: str) -> None:
    try:
        print(_escape_text(line, stream.encoding), file=stream, flush=True)
    except OSError:
        # Python flushes the stream again at exit, which would fail with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


def _escape_text(line: str, encoding: str | None) -> str:
    """Escape control characters, and characters that `encoding` cannot represent."""
    escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    return escaped.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")
