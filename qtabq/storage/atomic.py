"""Replace a file in one step, so that a crash leaves the old one or the new one."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

StrPath = str | os.PathLike[str]


def check_writable(path: StrPath) -> Path:
    """Return the file that `path` leads to, or raise an `OSError` if it cannot be written."""
    given = Path(path).expanduser()
    target = given.resolve()
    if given.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file.")
    if given.exists() and not given.is_file():
        raise OSError(f"Cannot write {path}: it is a pipe or a device. Name an ordinary file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {target.parent} first.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only. Name another file.")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise PermissionError(
            f"Cannot write {path}: the folder {target.parent} is read-only or full "
            f"({error.strerror}). Choose another folder."
        ) from None
    return target


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path with `path`'s suffixes; on success it becomes `path`."""
    target = check_writable(path)
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.{target.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
