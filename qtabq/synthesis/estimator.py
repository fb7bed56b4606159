"""What every synthesizer does as a scikit-learn estimator: its settings, its state and its file."""

import inspect
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from qtabq.ansatz import restored_ansatz, stored_ansatz
from qtabq.notices import IgnoredSettingWarning, warn
from qtabq.storage import StrPath, write_document

# These serve `fit` alone, and a file must not bring a device, a path or code to another machine.
_UNSAVED_SETTINGS = ("device", "optimize_for", "checkpoint", "discriminator", "callback")


class StoredEstimator(BaseEstimator):
    """An estimator whose `fit` starts with `_forget` and ends with `_hold`."""

    _settings_at_fit: dict[str, Any]

    def save(self, path: StrPath) -> None:
        """Write the model to a file that `qtabq.load` reads. No training row goes into it.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced only once the new one is whole.
        """
        check_is_fitted(self)
        settings = dict(self._settings_at_fit)
        if "ansatz" in settings:
            settings["ansatz"] = stored_ansatz(settings["ansatz"])
        write_document(path, type(self).__name__, {"settings": settings, "fitted": self._stored()})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild a model from what `save` wrote. To open a file, call `qtabq.load`.

        Parameters
        ----------
        state : dict
            The file's "settings" and "fitted" attributes.

        Returns
        -------
        The fitted model.
        """
        settings = dict(state["settings"])
        if "ansatz" in settings:
            settings["ansatz"] = restored_ansatz(settings["ansatz"])
        return cls(**settings)._hold(**state["fitted"])

    def _stored(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def _forget(self) -> None:
        """Drop the last fit, so that one which fails leaves no old model under new settings."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _hold(self, **fitted: Any) -> Self:
        """Keep the results of a fit, and the settings that they were made with."""
        settings = self.get_params(deep=False)
        if isinstance(settings["random_state"], np.random.Generator | np.random.RandomState):
            del settings["random_state"]
        if not isinstance(settings.get("optimizer"), str | None):
            del settings["optimizer"]
        self._settings_at_fit = {k: v for k, v in settings.items() if k not in _UNSAVED_SETTINGS}
        self.__dict__.update(fitted)
        return self

    def _warn_if_changed(self, ignored: Mapping[str, str], init: object = None) -> None:
        """Warn of each setting in `ignored`, which gives the reason, that is not at its default.

        A setting that only repeats that of `init`, the model to go on from, is in effect.
        """
        defaults = inspect.signature(type(self)).parameters
        for name, reason in ignored.items():
            if name not in defaults:
                continue
            value, default = getattr(self, name), defaults[name].default
            if not any(_same(value, other) for other in (default, getattr(init, name, default))):
                warn(f"{name}={value!r:.60} has no effect, as {reason}.", IgnoredSettingWarning)


def _same(first: object, second: object) -> bool:
    return first is second or (type(first) is type(second) and first == second)
