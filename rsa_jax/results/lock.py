"""The lock that keeps two processes from writing one output folder."""

import errno
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from rsa_jax.errors import InputError

#: How file systems say that they have no `flock`.
NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
#: A moment's wait lets a lock file be taken over from a dead process of this node.
PATIENCE_SECONDS = 0.25


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        lock = _acquire(folder)
    except Timeout as held:
        raise InputError(
            f"{folder} is being written by another process; if none is running, remove {held.lock_file}"
        ) from None
    try:
        yield
    finally:
        # Unlinked while still held, so that it is never another process's lock that goes.
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def _acquire(folder: Path) -> BaseFileLock:
    """The system's own lock ends with its process on any node. A lock file serves where there is none."""
    lock: BaseFileLock = FileLock(folder / ".rsa_jax.lock")
    try:
        with warnings.catch_warnings(action="ignore"):
            lock.acquire(timeout=PATIENCE_SECONDS)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        Path(lock.lock_file).unlink(missing_ok=True)
        lock = SoftFileLock(folder / ".rsa_jax.soft.lock")
        lock.acquire(timeout=PATIENCE_SECONDS)
    return lock
