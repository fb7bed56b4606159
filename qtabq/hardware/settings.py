"""Check the arguments of `Device`, and work out the chip, profile and runner they stand for."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from inspect import signature
from numbers import Integral, Real
from typing import Any, ParamSpec

import numpy as np
from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2

from qtabq.hardware.chip import DEFAULT_WIDTH, MAX_WIDTH, fake_chip, typical_chip
from qtabq.hardware.compiling.profiles import Profile, load_profile, profile_names
from qtabq.hardware.ibm.journal import check_run
from qtabq.hardware.ibm.modes import MODES
from qtabq.hardware.runners import Runner, SamplerRunner, Simulator, backend_of
from qtabq.hardware.simulation.execution.idling import PULSES
from qtabq.noise.aer import basis_of
from qtabq.noise.chip import Chip
from qtabq.noise.model import RATES, Noise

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

_Settings = ParamSpec("_Settings")

# Aer binds these correctly by every method. It would silently misbind `cry` and its kin.
_AER_GATES = (
    "cx",
    "cz",
    "h",
    "rx",
    "rxx",
    "ry",
    "ryy",
    "rz",
    "rzz",
    "s",
    "sdg",
    "sx",
    "u",
    "x",
    "y",
    "z",
)
_AER_PROFILE = Profile.model_validate({"name": "aer", "optimization": {"level": 0}})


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


def _is_a(value: object, class_name: str) -> bool:
    """Like `isinstance`, without importing Aer or Runtime to ask."""
    return any(cls.__name__ == class_name for cls in type(value).__mro__)


def backend_behind(target: Any, backend: BackendV2 | None) -> Any:
    """Return the name or backend that circuits are compiled for."""
    if isinstance(target, BaseSamplerV2):
        own = backend_of(target)
        return own if _is_a(own, "IBMBackend") else backend or own or "aer"
    if backend is not None:
        raise ValueError("backend= goes with a Sampler. Pass a backend alone as the target.")
    simulated = ("FakeBackendV2", "GenericBackendV2", "AerSimulator", "BasicSimulator")
    if isinstance(target, BackendV2) and not any(
        _is_a(target, k) for k in (*simulated, "IBMBackend")
    ):
        raise ValueError(
            f"qtabq cannot tell whether running on {target.name} costs money. If you want to run "
            "there, without a budget, pass qiskit.primitives.BackendSamplerV2(backend=...)."
        )
    if not isinstance(target, str | BackendV2 | Profile | Chip):
        raise TypeError(f"Expected a name, a backend, a Sampler or a Profile; got {target!r}.")
    return target


def is_ibm(backend: Any) -> bool:
    return _is_a(backend, "IBMBackend") or (isinstance(backend, str) and backend.startswith("ibm_"))


def local_runner(
    target: Any, backend: Any, profile: Profile | None, noise: Any, num_qubits: int | None
) -> Runner:
    """Return the runner of a `target` that is not IBM's hardware."""
    chip, usual = _local_chip(backend, noise, num_qubits)
    profile = (profile or usual).over(usual)
    name = backend if isinstance(backend, str) else backend.name
    if profile.optimization.fractional_gates:
        chip = chip.with_fractional_gates
    if isinstance(target, BaseSamplerV2):
        return SamplerRunner(target, name, chip, profile)
    return Simulator(name, chip, profile)


def _local_chip(backend: Any, noise: Any, num_qubits: int | None) -> tuple[Chip, Profile]:
    """Return the chip that a name, profile or backend stands for, and its usual profile."""
    if isinstance(backend, Chip):
        chip, profile = backend, load_profile(backend.family)
    elif isinstance(backend, Profile) or backend in profile_names():
        profile = load_profile(backend)
        if not profile.chip.startswith("fake_"):
            return typical_chip(profile.chip, num_qubits or DEFAULT_WIDTH), profile
        chip = fake_chip(profile.chip)
        profile = profile.over(load_profile(chip.family))
    elif backend == "aer" or (isinstance(backend, BackendV2) and backend.coupling_map is None):
        if isinstance(noise, Noise):
            chip, profile = Chip.ideal("aer", ("rz", "sx", "x", "cz")), load_profile("all_to_all")
        else:
            chip = Chip.ideal("aer", _AER_GATES if noise is None else basis_of(noise))
            profile = _AER_PROFILE
    elif isinstance(backend, BackendV2) or backend.startswith("fake_"):
        chip = fake_chip(backend) if isinstance(backend, str) else Chip.from_backend(backend)
        profile = load_profile(chip.family)
    else:
        raise ValueError(
            f"Unknown device {backend!r}. Use 'aer', a fake backend such as 'fake_fez', an IBM "
            f"backend such as 'ibm_fez', or a profile: {', '.join(profile_names())}."
        )
    if num_qubits is not None:
        raise ValueError(f"num_qubits sizes 'line' and 'all_to_all'; {chip.name} has its own size.")
    return chip, profile


def check_noises(noise: Any, actual_noise: Any, target: Any, source: Any) -> None:
    for name, value in {"noise": noise, "actual_noise": actual_noise}.items():
        if not (value is None or isinstance(value, Noise) or _is_a(value, "NoiseModel")):
            raise TypeError(f"{name} must be a Noise or an Aer NoiseModel; got {value!r}.")
    if actual_noise is not None and (is_ibm(source) or isinstance(target, BaseSamplerV2)):
        raise ValueError(
            "actual_noise= is for simulated devices, such as 'aer' or 'fake_fez': the shots of "
            "IBM's hardware and of a Sampler have noise of their own. Leave it out."
        )


def check_spending(run: str | None, limits: dict[str, float | None], mode: str | None) -> None:
    """Check these on a simulator too, so that a typo shows before the move to hardware."""
    if run is not None:
        check_run(run)
    for name, limit in limits.items():
        if limit is not None and not (isinstance(limit, Real) and 0 <= limit < math.inf):
            raise ValueError(f"{name} must be finite, 0 or more; got {limit!r}.")
    if mode not in (None, *MODES):
        raise ValueError(f"mode must be one of {MODES}; got {mode!r}.")


def check_layout(layout: Sequence[int]) -> tuple[int, ...]:
    qubits = tuple(layout) if isinstance(layout, Iterable) else ()
    numbers = {q for q in qubits if isinstance(q, Integral) and 0 <= int(q) < MAX_WIDTH}
    if not qubits or len(numbers) < len(qubits):
        raise ValueError(f"A layout lists distinct qubits below {MAX_WIDTH:,}; got {layout!r}.")
    return tuple(map(int, qubits))


def naming_settings(init: Callable[_Settings, None]) -> Callable[_Settings, None]:
    """Refuse a keyword that a `Device` does not take, and say where a rate of noise goes."""
    known = list(signature(init).parameters)[1:]

    @wraps(init)
    def checked(*args: _Settings.args, **settings: _Settings.kwargs) -> None:
        for name in (name for name in settings if name not in known):
            cure = f"Choose from {known}."
            if name in RATES:
                rate = f"{name}={settings[name]!r}"
                cure = (
                    f"It is part of the noise: pass noise=device.noise.replace({rate}), or "
                    f"noise=Noise.uniform({rate}) for that error alone."
                )
            raise TypeError(f"A Device has no setting {name!r}. {cure}")
        init(*args, **settings)

    return checked
