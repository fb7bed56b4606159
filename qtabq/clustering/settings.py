"""The estimator's settings as one checked value."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

from qtabq.arguments import RandomState, random_generator, whole_number
from qtabq.clustering.distances import DISTANCES
from qtabq.clustering.encodings import ENCODINGS, STATISTICS, check_bandwidth
from qtabq.clustering.features.scaling import SCALINGS
from qtabq.clustering.seeding import INITS
from qtabq.clustering.user_kernels import check_kernel
from qtabq.table.specs import ColumnSpec

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

    from qtabq.hardware import Device

ALGORITHMS = ("lloyd", "kernel")
MAX_LANDMARKS = 1024  # their kernel's eigenvectors take cubic time


@dataclass(frozen=True, eq=False)
class Settings:
    """The arguments of `QuantumKMeans`, which documents them. A `device` is a `Device` here."""

    n_clusters: int
    algorithm: str
    encoding: str
    feature_map: "QuantumCircuit | None"
    kernel: Any
    bandwidth: float | str
    scaling: str
    columns: Mapping[Hashable, ColumnSpec] | None
    distance: str
    shift: bool
    pair: str | Sequence[Hashable]
    pair_order: str
    n_landmarks: int
    init: Any
    n_init: int | None
    max_iter: int | None
    tol: float
    patience: int
    device: "Device | None"
    shots: int | None
    readout_correction: bool
    random_state: RandomState

    def __post_init__(self) -> None:
        self._check_each()
        self._check_together()
        if self.device is not None:
            from qtabq.hardware import check_device

            object.__setattr__(self, "device", check_device(self.device))

    def _check_each(self) -> None:
        for name in "n_clusters", "patience", "n_landmarks":
            whole_number(name, getattr(self, name))
        for name in "n_init", "max_iter", "shots":
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name))
        choices: dict[str, tuple[Any, ...]] = {
            "algorithm": ALGORITHMS,
            "encoding": ENCODINGS,
            "scaling": SCALINGS,
            "distance": DISTANCES,
            "shift": (False, True),
            "readout_correction": (False, True),
            "pair_order": ("descending", "ascending"),
        }
        named = {"init": INITS, "pair": STATISTICS}
        choices |= {
            name: own for name, own in named.items() if isinstance(getattr(self, name), str)
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}; got {getattr(self, name)!r}.")
        if not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ValueError(f"tol must be a number of at least 0; got {self.tol!r}.")
        if self.bandwidth != "auto":
            check_bandwidth(self.bandwidth)
        if self.n_landmarks > MAX_LANDMARKS:
            raise ValueError(
                f"n_landmarks must be at most {MAX_LANDMARKS}; got {self.n_landmarks}."
            )
        specs = {} if self.columns is None else self.columns
        if not isinstance(specs, Mapping) or not all(
            isinstance(spec, ColumnSpec) for spec in specs.values()
        ):
            raise TypeError(
                "columns maps names to Numeric(), Categorical() or Identifier(), as in "
                f"{{'zip': Categorical()}}; got {self.columns!r}."
            )
        if self.kernel is not None:
            check_kernel(self.kernel)
        random_generator(self.random_state)

    def _check_together(self) -> None:
        own = [name for name in ("kernel", "feature_map") if getattr(self, name) is not None]
        if len(own) == 2:
            raise ValueError("A kernel has its own feature map. Pass one or the other.")
        if own and (self.encoding != "angle" or self.shift):
            raise ValueError(f"A {own[0]} brings its own encoding. Leave out encoding and shift.")
        if self.kernel is not None and self.device is not None:
            raise ValueError(
                "A kernel runs its own circuits. Pass a kernel or a device, not both; "
                "feature_map= runs a circuit on a device."
            )
        if self.shift and (self.encoding != "angle" or self.bandwidth not in ("auto", 1)):
            raise ValueError(
                "shift=True is the paper's Eq. 5, which only the angle encoding uses, at a "
                f"bandwidth of 1; got encoding={self.encoding!r} and bandwidth={self.bandwidth!r}."
            )
        if self.shift and self.distance != "weighted":
            raise ValueError(
                f"shift=True cannot cluster with distance={self.distance!r}: the shifted fidelity "
                "is highest for the centre with the largest values, not for the nearest. Use "
                "distance='weighted', or shift=False."
            )
        if self.algorithm == "kernel":
            usual_init = isinstance(self.init, str) and self.init == "k-means++"
            if self.distance == "weighted" or not usual_init:
                raise ValueError(
                    "algorithm='kernel' measures distances and chooses its starts in the kernel's "
                    "feature space. Leave out distance and init."
                )
            if self.n_landmarks < self.n_clusters:
                raise ValueError(
                    f"{self.n_landmarks} landmarks cannot tell {self.n_clusters} clusters apart. "
                    "Raise n_landmarks to several times n_clusters."
                )
