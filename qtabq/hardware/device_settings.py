"""What a `Device` is: its settings, and the runner, chip and noise that they stand for."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2
from qiskit.transpiler import Target

from qtabq.arguments import whole_number
from qtabq.hardware.chip import Chip
from qtabq.hardware.compiling.feed_forward import for_feed_forward
from qtabq.hardware.compiling.profiles import Profile, load_profile
from qtabq.hardware.feed_forward_form import FeedForwardCompiler
from qtabq.hardware.form import Compiler
from qtabq.hardware.resolve import (
    backend_behind,
    check_layout,
    check_spending,
    is_a,
    is_ibm,
    local_runner,
    naming_settings,
)
from qtabq.hardware.runner import Runner
from qtabq.hardware.samplers import own_noise
from qtabq.hardware.simulation.aer_noise import AerNoise, noise_key
from qtabq.hardware.simulation.noise import Noise, calibrated_noise
from qtabq.hardware.static_form import StaticCompiler
from qtabq.hardware.switches import (
    SWITCHES,
    chooses_decoupling,
    refuse_with_sampler,
    switched,
    switches_in,
)
from qtabq.storage import StrPath, fingerprint

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel

FEED_FORWARD_NOTE = (
    "Nothing is entangled in the feed-forward form: each qubit is rotated and measured on its "
    "own, and the chip's controller passes the results on. This form has not been tested on "
    "IBM's hardware."
)


class DeviceSettings:
    """The part of `Device` that needs no program. The parameters are described there."""

    _settings: dict[str, Any]
    _given_noise: Any
    _runner: Runner

    @naming_settings
    def __init__(
        self,
        target: str | BackendV2 | BaseSamplerV2 | Profile = "aer",
        *,
        backend: BackendV2 | None = None,
        profile: StrPath | Profile | None = None,
        layout: Sequence[int] | None = None,
        noise: "Noise | NoiseModel | None" = None,
        twirling: bool | str | None = None,
        dynamical_decoupling: bool | str | None = None,
        num_qubits: int | None = None,
        instance: str | None = None,
        run: str | None = None,
        max_qpu_seconds: float | None = None,
        mode: str | None = None,
        account: str | None = None,
        home: StrPath | None = None,
    ) -> None:
        profile = None if profile is None else load_profile(profile)
        layout = None if layout is None else check_layout(layout)
        num_qubits = None if num_qubits is None else whole_number("num_qubits", num_qubits)
        settings = {"target": target, "backend": backend, "profile": profile, "layout": layout}
        settings |= {"noise": noise, "num_qubits": num_qubits}
        settings |= {"twirling": twirling, "dynamical_decoupling": dynamical_decoupling}
        switches = {name: settings[name] for name in SWITCHES if settings[name] is not None}
        if isinstance(target, BaseSamplerV2):
            refuse_with_sampler(switches)
        paying: dict[str, Any] = {"instance": instance, "run": run}
        paying |= {"max_qpu_seconds": max_qpu_seconds, "mode": mode}
        paying |= {"account": account, "home": home}
        check_spending(run, max_qpu_seconds, mode)
        source = backend_behind(target, backend)
        if not (noise is None or isinstance(noise, Noise) or is_a(noise, "NoiseModel")):
            raise TypeError(f"noise must be a Noise or an Aer NoiseModel; got {noise!r}.")
        if noise is not None and (is_ibm(source) or isinstance(target, BaseSamplerV2)):
            raise ValueError("noise= is for simulated devices, such as 'aer' or 'fake_fez'.")
        runner: Runner
        if is_ibm(source):
            if num_qubits is not None:
                raise ValueError("num_qubits sizes 'line' and 'all_to_all', not IBM's chips.")
            from qtabq.hardware.ibm.runtime import Runtime

            runner = runtime = Runtime.for_target(target, source, profile, **paying)
            # The name stands in for the user's objects, which hold their token.
            settings |= {"target": runtime.name, "backend": None, "profile": runtime.chosen_profile}
            runtime.chosen_profile = switched(runtime.chosen_profile, switches)
            paying["mode"] = runtime.grouping.mode
        else:
            noise = own_noise(source) if noise is None else noise
            runner = local_runner(target, source, switched(profile, switches), noise, num_qubits)
        given = {name: value for name, value in (settings | paying).items() if value is not None}
        self.__dict__.update(_settings=given, _given_noise=noise, _runner=runner)
        if self.is_simulator and (noise is not None or self.feed_forward):
            _ = self._compiler  # a bad noise model, or an unsuitable chip, is refused now

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Device is immutable. Use device.replace(...) for a changed copy.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in ("_settings", "_given_noise", "_runner")}

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __repr__(self) -> str:
        shown = {k: v for k, v in self._settings.items() if k not in ("target", "backend")}
        if "profile" in shown:
            shown["profile"] = shown["profile"].name
        return f"Device({', '.join([repr(self.name), *(f'{k}={v!r}' for k, v in shown.items())])})"

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other settings, such as `layout=`, `noise=` or `twirling=`."""
        if changes.keys() - {"layout"}:
            copy = type(self)(**(self._settings | changes))
            if "target" not in changes:
                if self._runner.own_options:
                    refuse_with_sampler(changes)
                copy._runner.inherit(self._runner)
            return copy
        # The runner is shared, and with it the connection and any open Session.
        copy, layout = object.__new__(type(self)), (self._settings | changes).get("layout")
        settings = {name: value for name, value in self._settings.items() if name != "layout"}
        settings |= {} if layout is None else {"layout": check_layout(layout)}
        copy.__dict__.update(self.__getstate__(), _settings=settings)
        return copy

    def simulated(self) -> Self:
        """Return a device that costs nothing: this one, or a simulation of IBM's calibration.

        Raises
        ------
        ValueError
            If this device uses a Sampler of the user's, which may do anything.
        """
        if self.uses_sampler:
            raise ValueError(
                f"qtabq cannot tell what the Sampler in {self!r} does or costs, so it cannot "
                "simulate it. Pass its backend, or Device('aer', noise=...), instead."
            )
        if self.is_simulator:
            return self
        kept = {name: self._settings.get(name) for name in ("profile", "layout", *SWITCHES)}
        return type(self)(self.chip, noise=self.noise, **(kept | self._sampler_switches))

    @property
    def name(self) -> str:
        return self._runner.name

    @property
    def is_simulator(self) -> bool:
        """False only where shots spend QPU time."""
        return not self._runner.spends_qpu_time

    @property
    def uses_sampler(self) -> bool:
        """Whether the shots come from a Sampler of the user's, outside any budget."""
        return self._runner.uses_sampler

    @property
    def feed_forward(self) -> bool:
        """Whether the profile compiles to measurements and classically conditioned rotations."""
        return self.profile.feed_forward.enable

    @property
    def note(self) -> str:
        """What a report must say about this device's results; often nothing."""
        return FEED_FORWARD_NOTE if self.feed_forward else ""

    @property
    def settings(self) -> Mapping[str, Any]:
        return MappingProxyType(self._settings)

    @property
    def profile(self) -> Profile:
        """How circuits are compiled and run."""
        return self._runner.profile

    @property
    def chip(self) -> Chip:
        """The gates and the calibration, as plain data."""
        chip = self._runner.chip
        # Only IBM's hardware knows `measure_2`, so a user's Sampler gets plain measurements.
        return for_feed_forward(chip, not self.uses_sampler) if self.feed_forward else chip

    @property
    def num_qubits(self) -> int | None:
        """The chip's size; None if there is no bound."""
        return self.chip.num_qubits

    @property
    def target(self) -> Target | None:
        """The gates, couplings and calibration; None for noiseless Aer."""
        return None if self.noise is None else self._compiler.target

    @cached_property
    def noise(self) -> "Noise | NoiseModel | None":
        """The noise that was given, or else the calibration's; None for noiseless Aer."""
        if self._given_noise is not None:
            return self._given_noise
        return calibrated_noise(self.chip) if self.num_qubits else None

    @cached_property
    def setup(self) -> str:
        """The profile's name, and a hash of its settings and of any noise that was given."""
        digest = fingerprint([self.profile.choices, noise_key(self._given_noise)])
        return f"{self.profile.name} {digest[:8]}"

    @cached_property
    def _compiler(self) -> Compiler:
        chip, noise = self.chip, self.noise
        if noise is not None and not isinstance(noise, Noise):
            noise = AerNoise(noise, chip)
        layout = self._settings.get("layout")
        if not self.feed_forward:
            return StaticCompiler(chip, self._simulated_profile, noise, layout)
        if isinstance(noise, Noise) and noise.static_only:
            raise ValueError(
                f"Feed-forward circuits cannot be simulated with {' or '.join(noise.static_only)}. "
                "Switch that off with noise.without(...), or use a profile such as 'heron'."
            )
        return FeedForwardCompiler(chip, self.profile, noise, layout)

    @property
    def _sampler_switches(self) -> dict[str, Any]:
        """What the user's Sampler does in place of the profile's twirling and decoupling."""
        if self.uses_sampler:
            return dict.fromkeys(SWITCHES, False)
        return switches_in(self._runner.own_options) if self._runner.own_options else {}

    @property
    def _simulated_profile(self) -> Profile:
        """The profile, without the decoupling of a shipped one if there is nothing to echo.

        So a calibration alone is simulated as Aer does it, and only pulses that were asked for
        add their errors to it.
        """
        given, switches = self._settings, self._sampler_switches
        chosen = "dynamical_decoupling" in given | switches or any(
            chooses_decoupling(given.get(name)) for name in ("profile", "target")
        )
        if not chosen and not (isinstance(self.noise, Noise) and self.noise.idle_phases):
            switches = {"dynamical_decoupling": False}
        return switched(self.profile, switches) or self.profile
