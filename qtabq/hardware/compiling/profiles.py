"""Transpile profiles: TOML files that say how to compile for a family of chips."""

import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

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


class Profile(_Section):
    """How to compile and run. `chip` stands in when no backend is given.

    >>> load_profile("heron_fractional").optimization.fractional_gates
    True
    """

    name: str
    chip: str = Field(default="all_to_all", pattern=r"^(line|all_to_all|fake_\w+)$")
    layout: Layout = Layout()
    routing: Routing = Routing()
    optimization: Optimization = Optimization()
    scheduling: Scheduling = Scheduling()
    dynamical_decoupling: Decoupling = Decoupling()
    twirling: Twirling = Twirling()
    feed_forward: FeedForward = FeedForward()

    @property
    def choices(self) -> dict[str, Any]:
        """The settings that differ from their defaults, so that a new key changes no hash."""
        return self.model_dump(exclude={"name", "chip"}, exclude_defaults=True)

    def over(self, usual: "Profile") -> "Profile":
        """Return this profile, with the settings of `usual` wherever it gives none."""
        settings = usual.model_dump()
        for name, own in self.model_dump(exclude_unset=True).items():
            settings[name] = settings[name] | own if isinstance(own, dict) else own
        return Profile.model_validate(settings)


def profile_names() -> tuple[str, ...]:
    """Return the names of the profiles that ship with qtabq."""
    return tuple(sorted(path.stem for path in _folder().glob("*.toml")))


def load_profile(source: StrPath | Profile) -> Profile:
    """Read a shipped profile by name, or a TOML file by path."""
    if isinstance(source, Profile):
        return source
    path = _folder() / f"{source}.toml" if source in profile_names() else Path(source).expanduser()
    if not path.is_file():
        raise ValueError(
            f"No profile {str(source)!r}. Give a TOML file or one of {', '.join(profile_names())}."
        )
    try:
        return Profile.model_validate({"name": path.stem} | tomllib.loads(path.read_text("utf-8")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"Profile {path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        faults = "; ".join(
            f"{'.'.join(map(str, fault['loc']))} = {fault['input']!r}: {fault['msg']}"
            for fault in error.errors()
        )
        raise ValueError(f"Profile {path} is not valid: {faults}.") from None


def _folder() -> Path:
    package = Path(__file__).parents[2]
    in_wheel = package / "transpile_profiles"
    return in_wheel if in_wheel.is_dir() else package.parent / "transpile_profiles"
