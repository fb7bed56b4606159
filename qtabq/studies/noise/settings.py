"""What a noise study varies: the simulated devices, and the methods of mitigation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np

from qtabq.arguments import whole_number
from qtabq.hardware import Device, Noise, check_device
from qtabq.mitigation.fine_tune import ROUNDS, SHOTS
from qtabq.mitigation.invalid_shots import check_policy
from qtabq.noise.model import RATES, SOURCES
from qtabq.studies.runner.options import choices, counts, listed

FACTORS = (*RATES, "scale", "without", "only", "device", "noise", "actual_noise", "drift", "shots")
_NUMERIC = (*RATES, "scale", "drift")

# Each runs from about today's best chips to where a small circuit fails.
_USUAL_RATES = {
    "one_qubit": (1e-4, 1e-3, 3e-3, 1e-2),
    "two_qubit": (1e-3, 3e-3, 1e-2, 3e-2),
    "t1": (3e-6, 10e-6, 30e-6, 300e-6),
    "t2": (3e-6, 10e-6, 30e-6, 300e-6),
    "readout": (0.003, 0.01, 0.03, 0.1),
    "over_rotation": (0.003, 0.01, 0.03, 0.1),
}
# Round figures for what IBM's calibrations leave out. Eagle's fixed couplers have far more ZZ.
_UNCALIBRATED = {"zz": 4e3, "detuning": 1e4, "over_rotation": 0.01, "correlated_readout": 0.002}
_EAGLE_ZZ = 6e4
ASSUMED = "with assumed errors"


USUAL = ("nothing", "drop", "readout", "twirling", "decoupling", "fine_tune")
STEPS = (*USUAL, "restore", "repair")

_STATIC_ONLY = ("readout", "twirling", "decoupling")
_CLASHES = {
    ("readout", "fine_tune"): "both make up for readout errors",
    **dict.fromkeys(
        [("nothing", "drop"), ("nothing", "repair"), ("drop", "repair")],
        "each says what becomes of invalid shots",
    ),
}


class Setting(NamedTuple):
    """One point of a study: a simulated `device`, under the noise that `label` names.

    A drift is drawn anew for each seed, so its setting is for one `seed` alone.
    """

    factor: str
    label: Any
    device: Device
    seed: int | None = None

    @property
    def labels(self) -> dict[str, Any]:
        number = self.factor in (*_NUMERIC, "shots") and isinstance(self.label, Real)
        value = float(self.label) if number else np.nan
        text = f"{value:g}" if number else str(self.label)
        return {"factor": self.factor, "setting": text, "value": value}


class Subject(Protocol):
    """What the settings need to know of the model that is studied."""

    def place(self, device: Device) -> Device:
        """Pin a device to the model's own layout, if it has one."""

    def qubits(self, device: Device) -> Sequence[int]: ...


def usual_factors(base: Device, *, entangled: bool) -> dict[str, Any]:
    """Scale and switch off a device's own noise or, if it has none, try each error alone."""
    if base.noise is None:
        return {name: v for name, v in _USUAL_RATES.items() if entangled or name != "two_qubit"}
    if not isinstance(base.noise, Noise):
        return {"device": [base]}
    present = [source for source in SOURCES if base.noise.without(source) != base.noise]
    return {"scale": (0, 0.5, 1, 2, 4, 8), "without": present or list(SOURCES)}


def compared_factors(base: Device) -> tuple[dict[str, Any], list[str]]:
    """Return the settings for comparing methods on a device, and what must be said of them.

    A calibration lacks what twirling and decoupling act on, so it is also tried with that added.
    """
    if (own := base.noise) is None:
        raise ValueError(
            f"{base!r} has no noise to mitigate. Pass a noisy device, as in device='fake_fez', or "
            "the errors to try, as in vary={'readout': [0.01, 0.05]}."
        )
    if "noise" in base.settings or not isinstance(own, Noise) or base.feed_forward:
        return {"device": [base]}, []
    added = _UNCALIBRATED | ({"zz": _EAGLE_ZZ} if base.chip.family == "eagle" else {})
    note = (
        "A calibration does not list the errors that twirling and decoupling act on. The setting "
        f"{ASSUMED!r} adds {', '.join(f'{k}={v:g}' for k, v in added.items())}. These "
        "are typical values, and were not measured on this chip."
    )
    return {"noise": {"as calibrated": own, ASSUMED: own.replace(**added)}}, [note]


def settings_of(
    vary: Mapping[str, Any], base: Device, subject: Subject, seeds: Sequence[int], *, known: bool
) -> list[Setting]:
    """Vary one factor at a time. Unless the change is `known`, only the shots suffer it."""
    if not isinstance(vary, Mapping) or not vary:
        raise ValueError(f"vary must be a dict such as {{'two_qubit': [0, 0.01]}}; got {vary!r}.")
    twin, found = subject.place(base).simulated(), []
    for factor, values in vary.items():
        if factor not in FACTORS:
            raise ValueError(f"A noise study cannot vary {factor!r}. Choose from {FACTORS}.")
        if factor == "shots":
            found += [Setting(factor, n, twin) for n in counts("shots", values)]
            continue
        if factor == "without":
            named = isinstance(values, Mapping)
            values = (
                {"nothing": "nothing", **values} if named else ["nothing", *listed(factor, values)]
            )
        for value, label, _ in choices(factor, values):
            if factor == "device":
                found.append(Setting(factor, label, subject.place(check_device(value)).simulated()))
            elif factor == "drift":
                qubits = subject.qubits(twin)
                found += [
                    Setting(factor, label, _drifted(twin, value, qubits, s), s) for s in seeds
                ]
            else:
                found.append(Setting(factor, label, _changed(twin, factor, value, known)))
    return found


def check_touches(setting: Setting, fidelity: float) -> None:
    """Refuse errors that all miss the circuit. A `Device` does so itself for Aer's models."""
    noise = setting.device.noise
    if (
        setting.factor == "without"
        or "actual_noise" in setting.device.settings
        or not isinstance(noise, Noise)
    ):
        return
    if noise.over_rotation or noise.uncalibrated:  # which the estimated fidelity leaves out
        return
    if noise != noise.scaled(0) and fidelity > 1 - 1e-14:
        raise ValueError(
            f"The noise of {setting.factor}={setting.label!r} touches none of the circuit's gates, "
            "so its result would be clean. Vary an error that this circuit can suffer."
        )


def _changed(device: Device, factor: str, value: Any, known: bool) -> Device:
    if factor == "actual_noise" or not known:
        return device.replace(actual_noise=_noise(factor, value, device.actual_noise))
    changes = {"noise": _noise(factor, value, device.noise)}
    if "actual_noise" in device.settings and factor != "noise":
        changes["actual_noise"] = _noise(factor, value, device.actual_noise)
    # A device that is given its own noise is no longer the one that a model was corrected for.
    changes = {name: new for name, new in changes.items() if new != getattr(device, name)}
    return device.replace(**changes) if changes else device


def _drifted(device: Device, value: Any, qubits: Sequence[int], seed: int) -> Device:
    """`value` is the spread, or the arguments of `Noise.drifted`. Bad qubits are among `qubits`."""
    options = {"qubits": qubits, **(value if isinstance(value, Mapping) else {"spread": value})}
    own, rng = _own("drift", device.actual_noise), np.random.default_rng([seed, 3])
    return device.replace(actual_noise=own.drifted(**options, random_state=rng))


def _own(factor: str, noise: Any) -> Noise:
    if not isinstance(noise, Noise):
        raise ValueError(
            f"{factor!r} changes a calibration or a Noise, and the device has neither. "
            "Pass one, as in device='fake_fez'."
        )
    return noise


def _noise(factor: str, value: Any, noise: Any) -> Any:
    if factor in ("noise", "actual_noise"):
        return Noise() if value is None else value
    if factor in (*RATES, "scale") and not (
        isinstance(value, Real) or (factor == "readout" and isinstance(value, tuple))
    ):
        raise TypeError(f"The values of {factor!r} must be numbers; got {value!r}.")
    if factor in RATES:
        return Noise.uniform(**{factor: value})
    own = _own(factor, noise)
    if factor == "scale":
        return own.scaled(value)
    if factor == "without":
        return own if value == "nothing" else own.without(value)
    if value not in SOURCES:
        raise ValueError(f"Unknown noise source {value!r}. Choose from {SOURCES}.")
    return own.without(*(source for source in SOURCES if source != value))


@dataclass(frozen=True)
class Method:
    """What is done about the noise in one line of a study.

    `invalid` is a policy, or "guess". A method that is compared has a `name` and `steps`. It then
    sets the device's switches itself, and pays for calibration and tuning from the study's shots.
    A `corrected` one has the angles and the restoring that `sample` would use.
    """

    invalid: str
    tuning: Mapping[str, int] | None
    name: str = ""
    steps: tuple[str, ...] = ()
    corrected: bool = False

    @property
    def labels(self) -> dict[str, Any]:
        own = {"invalid": self.invalid, "fine_tuned": self.tuning is not None}
        return {"mitigation": self.name} | own if self.name else own

    def switches(self, device: Device) -> dict[str, bool]:
        """Return the changes to a device. The shipped profiles decouple unless told not to."""
        wanted = {name: name in self.steps for name in _STATIC_ONLY}
        if device.feed_forward and any(wanted.values()):
            raise ValueError(f"mitigation={self.name!r} needs a static profile, such as 'heron'.")
        if not self.name or device.feed_forward:
            return {}
        return {"twirling": wanted["twirling"], "dynamical_decoupling": wanted["decoupling"]}

    def plan(self, shots: int) -> tuple[dict[str, int] | None, int]:
        """Return the arguments of `fine_tune`, if any, and the shots that are left to sample."""
        if self.tuning is None:
            return None, shots
        circuits = (rounds := self.tuning.get("rounds", ROUNDS)) + 1
        if not self.name:
            return {"rounds": rounds, "shots": self.tuning.get("shots", SHOTS)}, shots
        each = self.tuning.get("shots", max(1, shots // 2 // circuits))
        if circuits * each >= shots:
            raise ValueError(
                f"Fine-tuning takes {circuits} circuits of {each:,} shots, which leaves none of "
                f"shots={shots:,} to sample. Raise shots, or lower those in fine_tune=."
            )
        return {"rounds": rounds, "shots": each}, shots - circuits * each


def methods_of(
    mitigation: bool | str | Iterable[str],
    policies: list[str],
    fine_tune: bool | Mapping[str, int],
    device: Device,
    *,
    has_correction: bool,
) -> list[Method]:
    """Return the methods to compare, or else each policy as sampled, ideal and tuned."""
    for policy in policies:
        check_policy(policy)
    tuning = _tuning(fine_tune)
    if mitigation is False:
        plans = [None] if tuning is None else [None, tuning]
        policies = list(dict.fromkeys(policies))
        as_sampled = [Method(policy, None, corrected=True) for policy in policies if has_correction]
        return as_sampled + [Method(policy, plan) for plan in plans for policy in policies]
    if mitigation is True:
        mitigation = [x for x in USUAL if not (device.feed_forward and x in _STATIC_ONLY)]
    methods = {
        x.name: x for x in (_named(x, tuning or {}) for x in listed("mitigation", mitigation))
    }
    if policies != ["drop"] or (fine_tune and all(x.tuning is None for x in methods.values())):
        raise ValueError(
            "With mitigation=, each method says what is done. In place of invalid= or fine_tune=, "
            "list the methods, as in mitigation=['drop', 'repair', 'fine_tune']."
        )
    return list(methods.values())


def _named(name: object, tuning: Mapping[str, int]) -> Method:
    steps = tuple(step.strip() for step in str(name).split("+"))
    if not set(steps) <= set(STEPS):
        raise ValueError(
            f"mitigation must be True, False or a list of methods from {STEPS}, which '+' can "
            f"join; got {name!r}."
        )
    for pair, reason in _CLASHES.items():
        if set(pair) <= set(steps):
            raise ValueError(f"mitigation cannot join {pair[0]!r} and {pair[1]!r}: {reason}.")
    invalid = "guess" if "nothing" in steps else "repair" if "repair" in steps else "drop"
    return Method(invalid, tuning if "fine_tune" in steps else None, " + ".join(steps), steps)


def _tuning(fine_tune: bool | Mapping[str, int]) -> dict[str, int] | None:
    if isinstance(fine_tune, bool):
        return {} if fine_tune else None
    usual = {"rounds": ROUNDS, "shots": SHOTS}
    if not isinstance(fine_tune, Mapping) or not fine_tune.keys() <= usual.keys():
        raise ValueError(
            f"fine_tune must be True, False or a dict like {usual}; got {fine_tune!r}."
        )
    return {name: whole_number(name, value) for name, value in fine_tune.items()}
