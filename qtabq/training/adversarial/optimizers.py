"""How the angles follow a gradient. Each optimiser is a pure function of the state it returns."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from qtabq.training.adversarial.epoch import Metric

_DAMPING = 0.003  # of the Fisher information, which is at most 1 for an angle
_RADIUS = 1.0  # of the trust region: a step moves the distribution by a KL of half its square
_REACH = 0.35  # radians an angle, as a root mean square; further on, the Jacobian is another
_TOLERANCE = 0.01  # of the gradient's length, which a step may leave unexplained
_SOLVER_STEPS = 20  # of conjugate gradients; what they leave out, the damping would shrink anyway


class Optimizer(Protocol):
    def step(
        self, state: Any, angles: np.ndarray, gradient: np.ndarray, metric: Metric
    ) -> tuple[Any, np.ndarray]:
        """Return the next state, which can be stored, and the change of the angles."""
        ...


@dataclass(frozen=True)
class PlainDescent:
    rate: float

    def step(
        self, state: None, angles: np.ndarray, gradient: np.ndarray, metric: Metric
    ) -> tuple[None, np.ndarray]:
        return None, -self.rate * gradient


@dataclass(frozen=True)
class NaturalGradient:
    """A damped Gauss-Newton step by conjugate gradients, which stop at a trust region's edge."""

    rate: float

    def step(
        self, state: None, angles: np.ndarray, gradient: np.ndarray, metric: Metric
    ) -> tuple[None, np.ndarray]:
        change, residual = np.zeros(len(angles)), -self.rate * gradient
        direction, enough = residual, _TOLERANCE**2 * residual @ residual
        for _ in range(_SOLVER_STEPS):
            if (size := residual @ residual) <= enough:
                break
            product = metric(direction) + _DAMPING * direction
            step = size / (direction @ product)
            change, residual = change + step * direction, residual - step * product
            if (reach := np.sqrt(np.mean(change**2))) > _REACH:  # flatter directions come later
                change *= _REACH / reach
                break
            direction = residual + (residual @ residual) / size * direction
        length = np.sqrt(abs(self.rate * change @ gradient))
        return None, change * _RADIUS / max(length, _RADIUS)


class TorchOptimizer:
    """The user's kind of optimiser, made anew for the angles. Theirs is only read."""

    def __init__(self, given: Any, num_angles: int, rate: float | None) -> None:
        self._angles = torch.nn.Parameter(torch.zeros(num_angles, dtype=torch.float64))
        self._own = (_factory(given) if isinstance(given, torch.optim.Optimizer) else given)(
            [self._angles]
        )
        if not isinstance(self._own, torch.optim.Optimizer):
            raise TypeError(f"optimizer must make a torch optimiser; it made {self._own!r}.")
        closure = inspect.signature(self._own.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            raise TypeError(
                f"{type(self._own).__name__} evaluates the loss several times a step, and an epoch "
                "has one gradient. Use an optimiser that needs no closure, or optimizer='natural'."
            )
        if rate is not None:
            self._own.param_groups[0]["lr"] = rate
        self._fresh = _converted(self._own.state_dict(), torch.Tensor, _to_array)
        # Settings that are off are left out, as each release of torch adds some.
        chosen = sorted((k, repr(v)) for k, v in self._fresh["param_groups"][0].items() if v)
        self.identity = [type(self._own).__name__, chosen]

    def step(
        self, state: Any, angles: np.ndarray, gradient: np.ndarray, metric: Metric
    ) -> tuple[Any, np.ndarray]:
        # Loading may change a tensor's type, so every step loads, and not only one that resumes.
        self._own.load_state_dict(_converted(state or self._fresh, np.ndarray, torch.tensor))
        self._angles.data, self._angles.grad = torch.tensor(angles), torch.tensor(gradient)
        self._own.step()
        state = _converted(self._own.state_dict(), torch.Tensor, _to_array)
        return state, _to_array(self._angles) - angles


def _factory(given: torch.optim.Optimizer) -> Callable[[list[torch.Tensor]], Any]:
    accepted = inspect.signature(type(given)).parameters
    group = given.param_groups[0]
    settings = {name: group[name] for name in given.defaults if name in accepted}
    return lambda parameters: type(given)(parameters, **settings)


def _to_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().numpy().copy()


def _converted(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """Copy nested dicts, lists and tuples, converting every leaf of one kind."""
    if isinstance(value, dict):
        return {key: _converted(item, kind, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_converted(item, kind, convert) for item in value)
    return convert(value) if isinstance(value, kind) else value
