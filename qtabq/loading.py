"""Open a saved model of any kind."""

from typing import Any

import qtabq
from qtabq.storage import StrPath, read_document

_MODELS = ("QuantumSynthesizer", "TabularQGAN", "QuantumKMeans")


def load(path: StrPath) -> Any:
    """Return the model that `save` wrote. A damaged or newer file raises `StorageError`."""
    kind, state = read_document(path, *_MODELS, prepare=lambda kind: getattr(qtabq, kind))
    return getattr(qtabq, kind).from_state(state)
