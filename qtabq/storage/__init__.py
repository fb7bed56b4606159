"""Versioned files, written atomically and read without pickle."""

from qtabq.storage.atomic import StrPath, atomic_path, check_writable
from qtabq.storage.documents import FORMAT_VERSION, StorageError, read_document, write_document
from qtabq.storage.values import added, fingerprint, storable

__all__ = [
    "FORMAT_VERSION",
    "StorageError",
    "StrPath",
    "added",
    "atomic_path",
    "check_writable",
    "fingerprint",
    "read_document",
    "storable",
    "write_document",
]
