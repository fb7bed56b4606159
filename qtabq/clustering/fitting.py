"""The fit that the settings ask for, and what its user must be warned of."""

from collections.abc import Iterator

import numpy as np

from qtabq.clustering.kernel_fit import KernelOnDevice, fit_kernel_exactly
from qtabq.clustering.lloyd_fit import LloydOnDevice, fit_exactly
from qtabq.clustering.problem import Problem
from qtabq.clustering.results import Clustering

_MIN_AGREEMENT = 0.9  # shot noise alone moves only the few rows on a boundary


def solve(problem: Problem) -> Clustering:
    """Cluster by the settings' algorithm, on their device if they have one."""
    if problem.settings.device is not None:
        return fit_on_device(problem).run()
    return (fit_kernel_exactly if problem.settings.algorithm == "kernel" else fit_exactly)(problem)


def fit_on_device(problem: Problem) -> LloydOnDevice | KernelOnDevice:
    """Return the fit that the settings ask for, before any of it has run."""
    return (KernelOnDevice if problem.settings.algorithm == "kernel" else LloydOnDevice)(problem)


def doubts(problem: Problem, found: Clustering) -> Iterator[str]:
    """Yield a message for each way in which `found` falls short of what was asked."""
    settings = problem.settings
    if found.stop == "budget":
        yield (
            "The QPU budget ran out, so this is the best model so far. Raise max_qpu_seconds "
            "and fit again under the same run: finished jobs are not paid for twice."
        )
    elif found.stop == "max_iter":
        yield f"No convergence in {found.n_iter} iterations. Raise max_iter."
    if settings.shots and settings.device is None:
        yield f"This fit was exact: shots={settings.shots} applies only on a device."
    filled = np.count_nonzero(np.bincount(found.labels, problem.weights))
    if filled < settings.n_clusters:
        yield (
            f"Found only {filled} of {settings.n_clusters} clusters: the rows may have too few "
            "distinct states under this encoding."
        )
    if found.usage and found.usage.agreement < _MIN_AGREEMENT:
        yield f"Noise has changed many labels. {found.usage}."
