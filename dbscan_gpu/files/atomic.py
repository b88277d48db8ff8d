"""Write a set of files atomically: either all appear, complete, or none does."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.errors import translate_file_errors
from dbscan_gpu.files.signals import SignalGuard
from dbscan_gpu.files.suffixes import find_sidecars

FileSignature = tuple[int, int]


def get_file_signature(path: Path) -> FileSignature:
    """A file's size and modification time, summed over it and its sidecar files."""
    with translate_file_errors(path, "cannot be read"):
        statuses = [each.stat() for each in (path, *find_sidecars(path).values())]
    return sum(each.st_size for each in statuses), sum(each.st_mtime_ns for each in statuses)


class Staging:
    """Temporary files that are renamed to their target paths in one commit.

    As a context manager it commits when its block succeeds and discards otherwise. Other processes
    can stage files with its `tag`, in directories that have its marker, and return their `moves`.
    """

    def __init__(self, tag: str | None = None) -> None:
        self.tag = tag or f".dbscan-gpu-{os.urandom(8).hex()}"
        self.markers: set[Path] = set()
        self.moves: list[tuple[Path, Path]] = []
        self.obsolete_paths: list[Path] = []
        self.new_directories: list[Path] = []
        self.input_signatures: dict[Path, FileSignature] = {}
        """Recorded before the inputs were read, to detect rows that were appended later."""
        self.signal_guard = SignalGuard()

    def __enter__(self) -> Self:
        self.signal_guard.install_handlers()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self.signal_guard.is_deferring = True
        try:
            if error_type is None:
                self.commit()
        finally:
            self.discard()
            self.signal_guard.restore_handlers()

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        """A stream whose content will become `path`."""
        with translate_file_errors(path, "cannot be written"):
            target = path.resolve()  # Follow symbolic links, as `open` does.
            self.create_directory(target.parent)
            temporary = self._create_sibling_path(target, ".tmp")
            self.moves.append((temporary, target))
            # Unlike `tempfile`, this creates the file with the default permissions.
            with temporary.open("x+b") as stream:
                is_replacement = target.exists()
                if is_replacement:
                    shutil.copymode(target, temporary)
                yield stream
                if is_replacement:
                    # Without fsync, a power failure could lose both the old and new content.
                    stream.flush()
                    os.fsync(stream.fileno())

    def create_directory(self, directory: Path) -> None:
        if not directory.exists():
            self.create_directory(directory.parent)
            directory.mkdir(exist_ok=True)
            self.new_directories.append(directory)

    def create_marker(self, directory: Path) -> Path:
        """Create a marker file. `discard` removes it and the temporary files beside it."""
        self.create_directory(directory)
        marker = directory / f"{self.tag}.tmp"
        self.markers.add(marker)
        marker.touch()
        return marker

    def commit(self) -> None:
        """Rename the temporary files and delete `obsolete_paths`; roll back on an error."""
        for path, signature in self.input_signatures.items():
            if self.moves and get_file_signature(path) != signature:
                raise FileError(path, "it changed during the run, so no output was written")
        backups = []
        with ExitStack() as rollback:
            for temporary, target in [*self.moves, *((None, path) for path in self.obsolete_paths)]:
                self.signal_guard.raise_if_pending()
                with translate_file_errors(target, "cannot be written"):
                    # A single rename is atomic, so it needs no rollback.
                    if len(self.moves) + len(self.obsolete_paths) > 1:
                        backups.append(self._create_backup(target))
                        rollback.callback(_restore_backup, backups[-1], target)
                    if temporary:
                        temporary.replace(target)
                    else:
                        target.unlink(missing_ok=True)
            rollback.pop_all()
        self.moves, self.obsolete_paths, self.new_directories = [], [], []
        for backup in filter(None, backups):
            with suppress(OSError):
                backup.unlink()

    def discard(self) -> None:
        """Remove whatever has not been committed."""
        for marker in self.markers:
            with suppress(OSError):
                marker.unlink()
                for orphan in marker.parent.glob(f"{self.tag}-*.tmp"):
                    orphan.unlink(missing_ok=True)
        for temporary, _ in self.moves:
            with suppress(OSError):
                temporary.unlink()
        for directory in reversed(self.new_directories):
            with suppress(OSError):
                directory.rmdir()

    def _create_backup(self, path: Path) -> Path | None:
        """Link or copy `path`, if it exists. Renaming it would let SIGKILL leave it absent."""
        if not path.is_file():
            return None
        backup = self._create_sibling_path(path, ".old")
        try:
            backup.hardlink_to(path)
        except OSError:  # FAT and some network file systems have no hard links.
            with ExitStack() as rollback:
                rollback.callback(backup.unlink, missing_ok=True)
                shutil.copy2(path, backup)
                rollback.pop_all()
        return backup

    def _create_sibling_path(self, path: Path, suffix: str) -> Path:
        return path.with_name(f"{self.tag}-{os.urandom(8).hex()}{suffix}")


def _restore_backup(backup: Path | None, target: Path) -> None:
    """Return `target` to its state before the commit. If that fails, `backup` is kept."""
    with suppress(OSError):
        if backup is None:
            target.unlink()
        else:
            backup.replace(target)
            backup.unlink()  # A rename between two links to one file leaves both.
