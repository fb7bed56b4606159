"""The ways of mitigating noise that a study can compare, and how each spends its shots."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from qtabq.arguments import whole_number
from qtabq.hardware import Device
from qtabq.mitigation.fine_tune import ROUNDS, SHOTS
from qtabq.mitigation.invalid_shots import check_policy
from qtabq.studies.runner import listed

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


@dataclass(frozen=True)
class Method:
    """What is done about the noise in one line of a study.

    `invalid` is a policy, or "guess". A method that is compared has a `name` and `steps`. It then
    sets the device's switches itself, and pays for calibration and tuning from the study's shots.
    """

    invalid: str
    tuning: Mapping[str, int] | None
    name: str = ""
    steps: tuple[str, ...] = ()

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
) -> list[Method]:
    """Return the methods to compare, or else each policy without and then with tuning."""
    for policy in policies:
        check_policy(policy)
    tuning = _tuning(fine_tune)
    if mitigation is False:
        plans = [None] if tuning is None else [None, tuning]
        return [Method(policy, plan) for plan in plans for policy in dict.fromkeys(policies)]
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
