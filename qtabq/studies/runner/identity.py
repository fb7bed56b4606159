"""Hash everything that shapes a result, so that nothing stale is ever reused."""

import hashlib
import io
import sys
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from qtabq.ansatz import stored_ansatz
from qtabq.hardware import Device
from qtabq.noise.aer import noise_key
from qtabq.storage import fingerprint

# A study sets these itself, or they change no number.
OWN_SETTINGS = ("random_state", "progress", "checkpoint")


def digest(*values: Any) -> str:
    """Hash tables, models' settings, devices and plain values, the same way in every process."""
    return fingerprint(_plain(values))


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, pd.DataFrame):
        return [[repr(name), _column(column)] for name, column in value.items()]
    if isinstance(value, pd.Series):
        return _column(value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {"mapping": _plain(list(value.items()))}
    if isinstance(value, BaseEstimator):
        settings = {k: v for k, v in value.get_params(deep=False).items() if k not in OWN_SETTINGS}
        return [type(value).__module__, type(value).__qualname__, _plain(settings)]
    if isinstance(value, Device):
        return _device(value)
    try:
        return fingerprint(stored_ansatz(value))
    except (TypeError, ValueError):
        # Such as a kernel. Equal ones may pickle differently, which costs time but never truth.
        _ContentPickler(file := io.BytesIO()).dump(value)
        return hashlib.sha256(file.getvalue()).hexdigest()


class _ContentPickler(cloudpickle.Pickler):
    """Writes a notebook's functions and classes by their code, and tensors without an address."""

    def reducer_override(self, obj: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(obj, torch.Tensor) and not torch.nn.parameter.is_lazy(obj):
            return tuple, ([obj.requires_grad, obj.detach().cpu().numpy()],)
        return super().reducer_override(obj)


def _column(column: pd.Series) -> list[Any]:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return [column.to_numpy()]
    codes, labels = pd.factorize(column)
    listed = dtype.categories.tolist() if isinstance(dtype, pd.CategoricalDtype) else []
    return [repr(dtype), codes, repr(labels.tolist()), repr(listed)]


def _device(device: Device) -> list[Any]:
    target, settings = device.target, device.settings
    sites = target and [
        (name, qubits, getattr(site, "error", None), getattr(site, "duration", None))
        for name in sorted(target.operation_names)
        for qubits, site in target[name].items()
    ]
    return [
        device.name,
        device.profile.model_dump_json(),
        hashlib.sha256(repr(sites).encode()).hexdigest(),
        noise_key(device.noise),
        [settings.get("layout"), settings.get("run"), version("qiskit")],
        repr(getattr(settings["target"], "options", None)),
        *(["decoupled"] if settings.get("dynamical_decoupling") else []),
        *([noise_key(settings["actual_noise"])] if "actual_noise" in settings else []),
    ]
