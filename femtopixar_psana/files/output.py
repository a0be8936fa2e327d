"""An output appears whole or not at all, and never takes the place of something by accident."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..errors import InputError


class Output:
    """A claim on a path. Work goes to `draft`, in `folder` beside it, and `finish` moves it in."""

    def __init__(self, path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
        if path.is_dir():
            raise InputError(f"the output {path} is a folder; name a file")
        if path.exists() and any(path.samefile(source) for source in inputs):
            raise InputError(f"the output {path} is also an input; name another file")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; name another file, or pass --overwrite")
        self.path, self.folder = path, work_folder(path)
        self.draft = self.folder / "draft.work"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock = (self.folder / "lock").open("a")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror} ({error.filename})") from error
        try:
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):  # any other means a file system without locks
                self._lock.close()
                raise InputError(
                    f"another job is writing {path}; wait for it, or name another file"
                ) from None
        self._clear()

    def __enter__(self) -> Output:
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()
        (self.folder / "lock").unlink(missing_ok=True)
        self._lock.close()
        with suppress(OSError):  # what else is in there is not ours
            self.folder.rmdir()

    def finish(self) -> None:
        with self.draft.open("rb") as file:
            os.fsync(file.fileno())
        self.draft.replace(self.path)

    def _clear(self) -> None:
        for leftover in self.folder.glob("*.work"):
            leftover.unlink()


def work_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")
