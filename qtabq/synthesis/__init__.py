"""The two estimators that learn a table and sample synthetic rows."""

from qtabq.mitigation.invalid_shots import TooFewRowsError, valid_values
from qtabq.mitigation.outlook import NoisyCircuitError, NoisyCircuitWarning
from qtabq.synthesis.base import Synthesizer
from qtabq.synthesis.conditional import RareConditionError
from qtabq.synthesis.jobs import SampleJob
from qtabq.synthesis.qgan import TabularQGAN
from qtabq.synthesis.resource_report import ResourceReport, resources
from qtabq.synthesis.synthesizer import QuantumSynthesizer

__all__ = [
    "NoisyCircuitError",
    "NoisyCircuitWarning",
    "QuantumSynthesizer",
    "RareConditionError",
    "ResourceReport",
    "SampleJob",
    "Synthesizer",
    "TabularQGAN",
    "TooFewRowsError",
    "resources",
    "valid_values",
]
