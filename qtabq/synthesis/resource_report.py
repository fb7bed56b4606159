"""What a model takes on a device: gates, time, fidelity, shots and QPU seconds."""

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from qtabq.arguments import whole_number
from qtabq.mitigation.fine_tune import ROUNDS, SHOTS, tuning_calls
from qtabq.mitigation.invalid_shots import check_policy
from qtabq.mitigation.outlook import Outlook
from qtabq.synthesis.base import Synthesizer
from qtabq.synthesis.jobs import planned_shots
from qtabq.synthesis.qgan import SHOT_BATCH, TabularQGAN

if TYPE_CHECKING:
    from qtabq.hardware import CircuitResources, Device

_COUNTS = ("qubits", "gates", "two_qubit_gates", "depth", "two_qubit_depth")


@dataclass(frozen=True, eq=False, repr=False)
class ResourceReport:
    """`circuit` has the counts, layout, duration and fidelity, and `outlook` the predictions.

    `costs` has a row each for "sampling", "fine-tuning" and "parameter shift".
    """

    circuit: "CircuitResources"
    costs: pd.DataFrame
    outlook: Outlook

    @property
    def gates(self) -> pd.DataFrame:
        """The circuit's size before and after transpiling."""
        sides = {"logical": self.circuit.logical, "transpiled": self.circuit.transpiled}
        counts = {side: [getattr(found, name) for name in _COUNTS] for side, found in sides.items()}
        return pd.DataFrame(counts, index=list(_COUNTS))

    def __repr__(self) -> str:
        title, *notes = self._sentences()
        return "\n\n".join([title, *(t.to_string() for t in self._tables()), "\n".join(notes)])

    def _repr_html_(self) -> str:
        title, *notes = (f"<p>{escape(sentence)}</p>" for sentence in self._sentences())
        return "".join([title, *(table.to_html() for table in self._tables()), *notes])

    def _tables(self) -> list[pd.DataFrame]:
        costs = {name: self.costs[name].map("{:,.0f}".format) for name in self.costs.columns[1:]}
        return [self.gates, self.costs.assign(**costs)]

    def _sentences(self) -> list[str]:
        circuit, outlook = self.circuit, self.outlook
        return [
            f"Resources on {circuit.backend} (profile {circuit.profile})",
            f"One shot takes {circuit.duration * 1e6:.3g} microseconds, at an estimated fidelity "
            f"of {circuit.fidelity:.3g}; about {outlook.valid_share:.0%} of shots will be valid.",
            outlook.advice
            if outlook.worse_than_shuffled
            else f"Predicted likeness to the noiseless model's rows: {outlook.score:.3f} (those "
            f"rows shuffled: {outlook.shuffled_score:.3f}). How well they fit your table is for "
            "qtabq.evaluate to say.",
        ]


def resources(
    model: Synthesizer,
    device: "Device",
    *,
    n: int = 10_000,
    invalid: str = "auto",
    rounds: int = ROUNDS,
    shots: int = SHOTS,
    epochs: int | None = None,
    batch_size: int | None = None,
) -> ResourceReport:
    """Report what a fitted model takes on `device`. Nothing is run and nothing is spent.

    It prices `sample(n, invalid=)`, `fine_tune(rounds=, shots=)`, and `epochs` of parameter shift
    with `batch_size` shots a circuit. The last two default to the model's own, or TabularQGAN's.
    """
    from qtabq.circuits import shift_rule

    if not isinstance(model, Synthesizer):
        raise TypeError(
            f"resources takes a fitted TabularQGAN or QuantumSynthesizer; got {model!r}. For an "
            "Ansatz, use device.resources(qtabq.circuits.AnsatzProgram(ansatz))."
        )
    check_policy(invalid)
    n, rounds = whole_number("n", n), whole_number("rounds", rounds)
    gan = model if isinstance(model, TabularQGAN) else TabularQGAN()
    epochs = whole_number("epochs", gan.epochs if epochs is None else epochs)
    if batch_size is None:  # a share of the table cannot be priced without the table
        batch_size = int(own) if (own := gan.batch_size or 0) > 1 else SHOT_BATCH
    device, program = model.placed_on(device), model.program()
    outlook = Outlook.of(model.model_, device, model.angles_for(device))
    shifted = len(shift_rule(model.ansatz_).shifts) + gan.discriminator_steps
    plans = {
        "sampling": (f"{n:,} rows", [(1, planned_shots(n, invalid, outlook.valid_share))]),
        "fine-tuning": (f"{rounds} rounds", tuning_calls(rounds, whole_number("shots", shots))),
        "parameter shift": (
            f"{epochs:,} epochs",
            [(shifted, whole_number("batch_size", batch_size))] * epochs,
        ),
    }
    costs = [
        {
            "of": size,
            "circuits": sum(rows for rows, _ in calls),
            "shots": sum(rows * each for rows, each in calls),
            "qpu_seconds": device.estimate_seconds(program, calls),
        }
        for size, calls in plans.values()
    ]
    circuit = device.resources(program, plans["sampling"][1])
    return ResourceReport(circuit, pd.DataFrame(costs, index=list(plans)), outlook)
