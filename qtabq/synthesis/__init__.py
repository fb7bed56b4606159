"""The two estimators that learn a table and sample synthetic rows."""

from qtabq.synthesis.base import Synthesizer
from qtabq.synthesis.qgan import TabularQGAN
from qtabq.synthesis.sampling import RareConditionError
from qtabq.synthesis.synthesizer import QuantumSynthesizer

__all__ = ["QuantumSynthesizer", "RareConditionError", "Synthesizer", "TabularQGAN"]
