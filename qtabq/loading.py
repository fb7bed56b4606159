"""Open a saved model of any kind."""

from typing import Any

import qtabq
from qtabq.storage import StrPath, read_document
from qtabq.storage.documents import reporting_damage

_MODELS = (
    "QuantumSynthesizer",
    "SequenceSynthesizer",
    "TabularQGAN",
    "RelationalSynthesizer",
    "QuantumKMeans",
    "LearnedNoise",
)


def load(path: StrPath) -> Any:
    """Open a model that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    estimator or LearnedNoise
        The fitted synthesizer or k-means model, or a saved report of `learn_noise`.

    Raises
    ------
    StorageError
        If the file is damaged, holds something else, or comes from a newer release.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "model.qtabq")
    >>> qtabq.QuantumKMeans(2, random_state=0).fit([[0], [1], [8], [9]]).save(path)
    >>> load(path).n_clusters
    2
    """
    kind, state = read_document(path, *_MODELS, prepare=lambda kind: getattr(qtabq, kind))
    with reporting_damage(path):
        return getattr(qtabq, kind).from_state(state)
