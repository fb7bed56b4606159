"""The estimators that learn a table and sample synthetic rows."""

from qtabq.mitigation.forecast import NoisyCircuitError, NoisyCircuitWarning
from qtabq.mitigation.invalid_shots import TooFewRowsError
from qtabq.model.jobs import SampleJob
from qtabq.model.model import valid_values
from qtabq.model.sampling import RareConditionError
from qtabq.synthesis.base import Synthesizer
from qtabq.synthesis.qgan import TabularQGAN
from qtabq.synthesis.resource_report import ResourceReport, resources
from qtabq.synthesis.sequences import SequenceSynthesizer
from qtabq.synthesis.synthesizer import QuantumSynthesizer

__all__ = [
    "NoisyCircuitError",
    "NoisyCircuitWarning",
    "QuantumSynthesizer",
    "RareConditionError",
    "ResourceReport",
    "SampleJob",
    "SequenceSynthesizer",
    "Synthesizer",
    "TabularQGAN",
    "TooFewRowsError",
    "resources",
    "valid_values",
]
