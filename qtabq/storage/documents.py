"""The one container for everything users store: a zip of `header.json` and `.npy` arrays."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from qtabq import __version__
from qtabq.storage.atomic import StrPath, atomic_path
from qtabq.storage.migrations import Record, migrate
from qtabq.storage.values import build, pack, unpack

FORMAT_VERSION = 3
MAX_UNPACKED_BYTES = 4 << 30

_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


class StorageError(ValueError):
    """A stored file is damaged, holds another kind of thing, or comes from a newer qtabq."""


def write_document(path: StrPath, kind: str, state: dict[str, Any]) -> None:
    """Write `state` atomically. `kind` says what it is, such as ``"checkpoint"``."""
    arrays: list[np.ndarray] = []
    header = {
        "format": "qtabq",
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "kind": kind,
        "state": pack(state, arrays),
    }
    with (
        atomic_path(path) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr("header.json", json.dumps(header, allow_nan=False))
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_document(
    path: StrPath, *kinds: str, prepare: Callable[[str], object] | None = None
) -> tuple[str, dict[str, Any]]:
    """Return the kind and state of a file, which must be of one of `kinds`.

    `prepare(kind)` runs before the state is rebuilt, to import the classes that it needs.
    """
    with Path(path).expanduser().open("rb") as file, reporting_damage(path):
        archive = zipfile.ZipFile(file)
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB")
        header = json.loads(archive.read("header.json"))
        _check_header(path, header)
        upgrade = partial(migrate, version=header["version"])
        state = unpack(
            header["state"],
            # Reading a member whole checks its CRC before NumPy parses it.
            lambda i: np.load(io.BytesIO(archive.read(f"{i}.npy")), allow_pickle=False),
            upgrade,
        )
        document = upgrade(Record(header["kind"], state))
        if document.name not in kinds:
            raise StorageError(f"{path} holds a {document.name}; expected {' or '.join(kinds)}.")
        if prepare:
            prepare(document.name)
        return document.name, build(document.fields)


@contextmanager
def reporting_damage(path: StrPath) -> Iterator[None]:
    """Turn a failure to make sense of a file's contents into a `StorageError`."""
    try:
        yield
    except StorageError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        raise StorageError(
            f"{path} is damaged or is not a qtabq file ({error}). Restore it from a copy."
        ) from error


def _check_header(path: StrPath, header: dict[str, Any]) -> None:
    if header["format"] != "qtabq":
        raise ValueError(f"its format is {header['format']!r}")
    if header["version"] > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format version {header['version']}, from a newer qtabq; this one "
            f"({__version__}) reads up to version {FORMAT_VERSION}. Upgrade qtabq."
        )
