"""Translate the errors of format libraries into FileError."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dbscan_gpu.errors import FileError

PACKAGES_WITHOUT_WHEELS = ("h5py", "pye57", "pypcd4")  # On Python 3.15.


class RowError(ValueError):
    """An invalid row, found by a parser that does not know the file's path."""

    def __init__(self, reason: str, row_index: int) -> None:
        super().__init__(reason, row_index)
        self.reason, self.row_index = reason, row_index


@contextmanager
def translate_file_errors(path: Path, context: str) -> Iterator[None]:
    """Raise any exception of the block as a FileError about `path`."""
    try:
        yield
    except FileError:
        raise
    except RowError as error:
        raise FileError(path, f"{context}: {error.reason}", error.row_index) from error
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        advice = 'run pip install ".[files]" in a clone of dbscan_gpu'
        if package in PACKAGES_WITHOUT_WHEELS and sys.version_info >= (3, 15):
            advice = (
                f"run pip install {package}, which the files extra includes only on Python 3.14"
            )
        raise FileError(path, f"this format needs {package}: {advice}") from error
    except MemoryError as error:
        raise FileError(path, "there is not enough memory for this file") from error
    except BaseException as error:
        # A Rust library, such as lazrs, panics with a BaseException whose class it does not export.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        if isinstance(error, OSError) and error.errno:
            raise FileError(path, str(error.strerror)) from error
        raise FileError(path, f"{context}: {' '.join(str(error).split())}") from error


def create_count_error(path: Path, declared_count: int, actual_content: str) -> FileError:
    """The error for a header that disagrees with the data after it."""
    cause = f"the header declares {declared_count:,} points, but the file contains {actual_content}"
    return FileError(path, f"{cause}; it is truncated or damaged")
