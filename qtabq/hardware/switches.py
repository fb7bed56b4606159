"""`twirling=` and `dynamical_decoupling=`: a profile's keys, as arguments of `Device`."""

from typing import Any

import numpy as np

from qtabq.hardware.compiling.profiles import Profile, load_profile, profile_names
from qtabq.hardware.simulation.decoupling import PULSES

SWITCHES = ("twirling", "dynamical_decoupling")

_TWIRLED = {
    False: {"gates": False, "measure": False},
    True: {"gates": True, "measure": True},
    "gates": {"gates": True, "measure": False},
    "measure": {"gates": False, "measure": True},
}
_DECOUPLED: dict[Any, Any] = {
    False: {"enable": False},
    True: {"enable": True},
    **{sequence: {"enable": True, "sequence": sequence} for sequence in PULSES},
}
_KEYS: dict[str, dict[Any, Any]] = {"twirling": _TWIRLED, "dynamical_decoupling": _DECOUPLED}


def switched(profile: Profile | None, switches: dict[str, Any]) -> Profile | None:
    """Return `profile` with the keys that `switches` stand for. None is the chip's usual one."""
    if not switches:
        return profile
    for name, value in switches.items():
        if not isinstance(value, bool | np.bool_ | str) or value not in _KEYS[name]:
            raise ValueError(f"{name} must be one of {list(_KEYS[name])}; got {value!r}.")
    keys = {name: _KEYS[name][value] for name, value in switches.items()}
    return (profile or Profile()).changed(keys)


def switches_in(options: dict[str, Any]) -> dict[str, Any]:
    """Return the switches that match the options of Runtime's Sampler."""
    twirling, decoupling = (options[name] for name in SWITCHES)
    twirled = {name: bool(twirling[f"enable_{name}"]) for name in ("gates", "measure")}
    return {
        "twirling": next(value for value, keys in _TWIRLED.items() if keys == twirled),
        "dynamical_decoupling": decoupling["enable"] and decoupling["sequence_type"],
    }


def refuse_with_sampler(arguments: dict[str, Any]) -> None:
    for name in SWITCHES:
        if arguments.get(name) is not None:
            raise ValueError(
                f"{name}= cannot change your own Sampler. Set it in the Sampler's options, or "
                "pass the backend in place of the Sampler."
            )


def chooses_decoupling(profile: object) -> bool:
    """Say whether this is a profile that sets decoupling in a way of its own."""
    if not isinstance(profile, Profile) or not profile.dynamical_decoupling.model_fields_set:
        return False
    shipped = profile.name in profile_names() and load_profile(profile.name)
    return not shipped or shipped.dynamical_decoupling != profile.dynamical_decoupling
