"""An output appears whole or not at all, and never takes the place of something by accident."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import InputError

WORK = ".work"


class Output:
    """A claim on a path. Work lies in `folder`, beside it, until the output is finished.

    `job` tells what the work is. A later claim for the same job finds the work that this one left; any
    other claim clears it.
    """

    def __init__(
        self, path: Path, overwrite: bool, inputs: Iterable[Path] = (), job: str | None = None
    ) -> None:
        self.path, self._overwrite, self._inputs, self._job = path, overwrite, list(inputs), job
        self.check(path)
        self.folder = work_folder(path)
        self._label, self._draft = self.folder / f"job{WORK}", self.folder / f"draft{WORK}"
        with writing(path):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock = (self.folder / "lock").open("a")
        try:
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):  # any other means a file system without locks
                self._lock.close()
                raise InputError(
                    f"another job is writing {path}; wait for it, or name another file"
                ) from None
        with writing(path):
            if not (job and self._label.exists() and self._label.read_bytes() == job.encode()):
                self.discard()
                self._label.write_bytes((job or "").encode())

    def __enter__(self) -> Output:
        return self

    def __exit__(self, *_: object) -> None:
        self._draft.unlink(missing_ok=True)
        if not self._job or set(self.folder.glob(f"*{WORK}")) <= {self._label}:
            self.discard()
            (self.folder / "lock").unlink(missing_ok=True)
        self._lock.close()
        with suppress(OSError):  # what else is in there is work to resume, or not ours
            self.folder.rmdir()

    def check(self, path: Path) -> None:
        if path.is_dir():
            raise InputError(f"the output {path} is a folder; name a file")
        if path.exists() and not path.is_file():
            raise InputError(f"the output {path} is a device or a pipe; name a file")
        if path.exists() and any(path.samefile(source) for source in self._inputs if source.exists()):
            raise InputError(f"the output {path} is also an input; name another file")
        if path.exists() and not self._overwrite:
            raise InputError(f"{path} exists; name another file, or pass --overwrite")

    @contextmanager
    def draft(self, path: Path | None = None) -> Iterator[Path]:
        """Where to write. If that goes well, the file moves to the claimed path, or to this other one."""
        path = path or self.path
        with writing(path):
            yield self._draft
            with self._draft.open("rb") as file:
                os.fsync(file.fileno())
            self.check(path)  # it may have appeared meanwhile
            self._draft.replace(path)
        self.discard()

    def discard(self) -> None:
        """The label goes first, so that what an interrupted call leaves is never taken up."""
        for leftover in (self._label, *self.folder.glob(f"*{WORK}")):
            leftover.unlink(missing_ok=True)


def work_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}"
        ) from error
