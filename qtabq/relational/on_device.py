"""Draw a database from a device's shots, after all its requests were priced and judged together."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState, random_generator
from qtabq.circuits import AnsatzProgram
from qtabq.database import Database
from qtabq.hardware import Device, DeviceLike, check_device
from qtabq.mitigation.forecast import Forecast
from qtabq.model import Model
from qtabq.model.given import ConditionalModel
from qtabq.model.jobs import planned_shots
from qtabq.relational.model import DatabaseModel, Fakes, exact_rows
from qtabq.sequences.on_device import DeviceDraw, Plan

_MARGIN = 1.5  # noise moves the numbers of children, and with them the later requests


@dataclass
class Rehearsal:
    """What an exact sample asked of each circuit: so many `rows`, or `steps` of given values."""

    device: Device
    rows: dict[Model, int] = field(default_factory=dict)
    steps: dict[ConditionalModel, list[np.ndarray]] = field(
        default_factory=lambda: defaultdict(list)
    )

    @classmethod
    def of(
        cls, model: DatabaseModel, device: DeviceLike, scale: float, fake: Fakes = False
    ) -> Self:
        found = cls(check_device(device))
        rng = np.random.default_rng(0)  # a replay must decide alike
        model.sample(scale, rng, fake=fake, draw_rows=found._draw_rows, draw=found._draw)
        return found

    def _draw_rows(self, model: Model, n: int, rng: np.random.Generator) -> pd.DataFrame:
        if model.ansatz.num_qubits:
            self.rows[model] = n
        return exact_rows(model, n, rng)

    def _draw(
        self, model: ConditionalModel, given: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if len(given) and model.folded.num_qubits:
            self.steps[model].append(given)
        return model.draw(given, rng)

    def forecasts(self) -> dict[Model, Forecast]:
        return {model: Forecast.of(model, self.device, model.angles) for model in self.rows}

    def plan(self, forecasts: dict[Model, Forecast]) -> Plan:
        plan: Plan = [
            (model.program(), [(1, planned_shots(n, "drop", forecasts[model].valid_share))])
            for model, n in self.rows.items()
        ]
        for step, givens in self.steps.items():
            shots, sizes = DeviceDraw(self.device).shots_for(step), [len(x) for x in givens]
            sizes += sizes[-1:] * int((_MARGIN - 1) * len(sizes))
            plan.append(
                (AnsatzProgram(step.folded), [(math.ceil(n * _MARGIN), shots) for n in sizes])
            )
        return plan

    @property
    def seconds(self) -> float:
        return sum(self.device.estimate_seconds(*calls) for calls in self.plan(self.forecasts()))


def sample_on(
    model: DatabaseModel,
    device: DeviceLike,
    scale: float,
    fake: Fakes,
    allow_noisy: bool,
    random_state: RandomState,
) -> Database:
    draw = DeviceDraw(device := check_device(device))
    if not device.is_simulator:
        rehearsal = Rehearsal.of(model, device, scale, fake)
        device.check_budgets(rehearsal.plan(forecasts := rehearsal.forecasts()))
        for forecast in forecasts.values():
            forecast.check(allow_noisy=allow_noisy)
        for step, givens in rehearsal.steps.items():
            draw.check_noise(step, np.vstack(givens), allow_noisy=allow_noisy)
    record: dict[str, Any] = {"job_ids": [], "shots": 0}

    def draw_rows(own: Model, n: int, rng: np.random.Generator) -> pd.DataFrame:
        if not own.ansatz.num_qubits:
            return exact_rows(own, n, rng)
        rows = own.sample(n, device=device, allow_noisy=allow_noisy, random_state=rng)
        attrs, rows.attrs = rows.attrs, {}
        record.update(attrs, **{name: record[name] + attrs[name] for name in ("job_ids", "shots")})
        return rows

    rng = random_generator(device.seed(random_state))  # so that a replay asks for the same jobs
    with device.session():
        database = model.sample(scale, rng, fake=fake, draw_rows=draw_rows, draw=draw)
    database.attrs = draw.attrs(record)
    return database
