"""What a fit returns."""

from dataclasses import dataclass

import numpy as np

from qtabq.clustering.kernel_space import KernelSpace
from qtabq.clustering.meter import FidelityMeter
from qtabq.storage import added, storable


@storable
@dataclass(frozen=True)
class DeviceUsage:
    """What a fit asked of its device, and how true the answers were.

    Attributes
    ----------
    device : str
        The device's name.
    jobs : int
        The number of jobs.
    job_ids : tuple of str
        Their identifiers, if a service gave them any.
    executions : int
        The shots of all circuits.
    fidelity_error : float
        The mean absolute difference between measured and exact fidelities. Like `agreement`, it is
        NaN if the feature map is too wide to simulate.
    agreement : float
        The share of rows labelled as exact fidelities to the same centres would label them.
    rows_in_doubt : int
        The number of rows that the shots could not place for sure.
    exact_help : tuple of str
        What was chosen by exact simulation, and not from shots.
    """

    device: str
    jobs: int
    job_ids: tuple[str, ...]
    executions: int
    fidelity_error: float
    agreement: float
    rows_in_doubt: int
    exact_help: tuple[str, ...] = added(())

    @classmethod
    def of(
        cls, meter: FidelityMeter, agreement: float, rows_in_doubt: int, exact_help: list[str]
    ) -> "DeviceUsage":
        """Read a meter's tally."""
        return cls(
            meter.device.name,
            meter.jobs,
            tuple(meter.job_ids),
            meter.executions,
            float(meter.total_error / meter.measured_pairs),
            float(agreement),
            int(rows_in_doubt),
            tuple(exact_help),
        )

    def __str__(self) -> str:
        parts = [f"Measured on {self.device}: {self.executions:,} executions in {self.jobs} jobs"]
        if not np.isnan(self.agreement):
            parts.append(f"mean fidelity error {self.fidelity_error:.3f}")
            parts.append(f"{self.agreement:.1%} of labels as exact fidelities give")
        parts.append(f"rows in doubt: {self.rows_in_doubt}")
        if self.exact_help:
            parts.append(f"exact simulation chose {' and '.join(self.exact_help)}")
        return "; ".join(parts)


@dataclass(frozen=True, eq=False)
class Clustering:
    """Labels, and centres as features. `stop` is "converged", "cycle", "max_iter" or "budget"."""

    centres: np.ndarray
    labels: np.ndarray
    inertia: float
    n_iter: int
    stop: str
    start: np.ndarray | None = None
    kernel_space: KernelSpace | None = None
    usage: DeviceUsage | None = None
