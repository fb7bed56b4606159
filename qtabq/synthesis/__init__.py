"""The two estimators that learn a table and sample synthetic rows."""

from qtabq.mitigation.invalid_shots import valid_values
from qtabq.mitigation.outlook import NoisyCircuitWarning
from qtabq.synthesis.base import Synthesizer
from qtabq.synthesis.jobs import SampleJob, TooFewRowsError
from qtabq.synthesis.qgan import TabularQGAN
from qtabq.synthesis.resource_report import ResourceReport, resources
from qtabq.synthesis.sampling import RareConditionError
from qtabq.synthesis.synthesizer import QuantumSynthesizer

__all__ = [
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
