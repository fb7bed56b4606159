"""`Model`, and what is done with one: sampling, conditions, decoding and running on a device."""

from qtabq.model.model import Model

__all__ = ["Model"]
