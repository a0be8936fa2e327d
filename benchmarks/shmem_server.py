"""psana's own shared-memory server, fed from a file."""

from __future__ import annotations

import subprocess
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

QUEUES = Path("/dev/mqueue")


@contextmanager
def shmem_server(tag: str, path: Path, loops: int, rate_hz: int = 120) -> Iterator[subprocess.Popen]:
    program = Path(sysconfig.get_path("purelib"), "bin", "shmemServer")
    options = {"-p": tag, "-n": 8, "-s": 0x300000, "-c": 1, "-r": rate_hz, "-L": loops, "-f": path}
    with subprocess.Popen(
        [program, *(str(word) for pair in options.items() for word in pair)], stdout=subprocess.DEVNULL
    ) as server:
        try:
            yield server
        finally:
            server.kill()
            for leftover in (*Path("/dev/shm").glob(f"Pds*_{tag}"), *QUEUES.glob(f"Pds*_{tag}*")):
                leftover.unlink()
