"""Transpile profiles: TOML files that say how to compile for a family of chips."""

import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from qtabq.storage import StrPath


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class Layout(_Section):
    method: Literal["default", "sabre", "dense", "trivial"] = "default"
    seeds: int = Field(default=8, ge=1, le=1000)
    max_two_qubit_error: float = Field(default=0.03, gt=0, le=1)
    max_readout_error: float = Field(default=0.08, gt=0, le=1)
    min_coherence_us: float = Field(default=15.0, ge=0)


class Routing(_Section):
    method: Literal["sabre", "basic", "none"] = "sabre"


class Optimization(_Section):
    level: Literal[0, 1, 2, 3] = 2
    fractional_gates: bool = False


class Scheduling(_Section):
    method: Literal["alap", "asap"] = "alap"


class Decoupling(_Section):
    enable: bool = False
    sequence: Literal["XX", "XpXm", "XY4"] = "XpXm"


class Twirling(_Section):
    gates: bool = False
    measure: bool = False


class FeedForward(_Section):
    enable: bool = False
    latency_ns: float = Field(default=600.0, ge=0, allow_inf_nan=False)
    compensate: bool = True


class Profile(_Section):
    """How to compile and run. Each section holds the keys of one TOML table.

    Attributes
    ----------
    name : str
        The name that reports show. A device names a profile without one after its chip's.
    chip : str
        The chip that stands in when no backend is given.
    layout, routing, optimization, scheduling
        How the transpiler places, routes, optimises and schedules a circuit.
    dynamical_decoupling, twirling
        Options of IBM's Sampler, which a simulated chip applies too.
    feed_forward
        Whether controls become classical conditions, how long each takes, and whether the angles
        make up for the calibrated noise.

    Examples
    --------
    >>> load_profile("heron_fractional").optimization.fractional_gates
    True
    """

    name: str = "custom"
    chip: str = Field(default="all_to_all", pattern=r"^(line|all_to_all|fake_\w+)$")
    layout: Layout = Layout()
    routing: Routing = Routing()
    optimization: Optimization = Optimization()
    scheduling: Scheduling = Scheduling()
    dynamical_decoupling: Decoupling = Decoupling()
    twirling: Twirling = Twirling()
    feed_forward: FeedForward = FeedForward()

    @model_validator(mode="after")
    def _check_feed_forward(self) -> "Profile":
        static_only = {
            "dynamical_decoupling.enable": self.dynamical_decoupling.enable,
            "twirling": self.twirling.gates or self.twirling.measure,
            "optimization.fractional_gates": self.optimization.fractional_gates,
            "scheduling.method": self.scheduling.method != "alap",
        }
        if self.feed_forward.enable and any(static_only.values()):
            names = " or ".join(name for name, chosen in static_only.items() if chosen)
            raise ValueError(f"feed_forward cannot be combined with {names}; leave that out")
        return self

    @property
    def choices(self) -> dict[str, Any]:
        """The settings that differ from their defaults, so that a new key changes no hash."""
        return self.model_dump(exclude={"name", "chip"}, exclude_defaults=True)

    def over(self, usual: "Profile") -> "Profile":
        """Return this profile, with the settings of `usual` wherever it gives none."""
        if self.feed_forward.enable and not usual.feed_forward.enable:
            usual = load_profile("heron_dynamic")  # a static profile's settings do not apply
        return _merged(usual.model_dump(), self.model_dump(exclude_unset=True))

    def changed(self, settings: dict[str, Any]) -> "Profile":
        """Return a copy with other keys, given by table as in ``{"layout": {"seeds": 4}}``."""
        return _merged(self.model_dump(exclude_unset=True), settings)


def profile_names() -> tuple[str, ...]:
    """Return the names of the profiles that ship with qtabq.

    Returns
    -------
    tuple of str

    Examples
    --------
    >>> "heron" in profile_names()
    True
    """
    return tuple(sorted(path.stem for path in _folder().glob("*.toml")))


def load_profile(source: StrPath | Profile) -> Profile:
    """Read a transpile profile.

    Parameters
    ----------
    source : str, path or Profile
        A shipped profile's name, or the path of a TOML file. A Profile is returned as it is.

    Returns
    -------
    Profile

    Raises
    ------
    ValueError
        If there is no such profile, or it has an unknown key or a wrong value.

    Examples
    --------
    >>> load_profile("heron").chip
    'fake_fez'
    """
    if isinstance(source, Profile):
        return source
    path = _folder() / f"{source}.toml" if source in profile_names() else Path(source).expanduser()
    if not path.is_file():
        raise ValueError(
            f"No profile {str(source)!r}. Give a TOML file or one of {', '.join(profile_names())}."
        )
    try:
        settings = tomllib.loads(path.read_text("utf-8"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"Profile {path} is not valid TOML: {error}.") from None
    return _checked({"name": path.stem} | settings, f"Profile {path}")


def _merged(settings: dict[str, Any], changes: dict[str, Any]) -> Profile:
    for name, own in changes.items():
        settings[name] = settings.get(name, {}) | own if isinstance(own, dict) else own
    return _checked(settings, "The profile")


def _checked(settings: dict[str, Any], subject: str) -> Profile:
    try:
        return Profile.model_validate(settings)
    except ValidationError as error:
        faults = "; ".join(
            f"{'.'.join(map(str, fault['loc']))} = {fault['input']!r}: {fault['msg']}"
            if fault["loc"]
            else fault["msg"]
            for fault in error.errors()
        )
        raise ValueError(f"{subject} is not valid: {faults}.") from None


def _folder() -> Path:
    package = Path(__file__).parents[2]
    in_wheel = package / "transpile_profiles"
    return in_wheel if in_wheel.is_dir() else package.parent / "transpile_profiles"
