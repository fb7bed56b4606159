"""The two estimators that learn a table and sample synthetic rows."""

from qtabq.synthesis.base import Synthesizer
from qtabq.synthesis.on_device import SampleJob, TooFewRowsError
from qtabq.synthesis.outlook import NoisyCircuitWarning
from qtabq.synthesis.qgan import TabularQGAN
from qtabq.synthesis.resource_report import ResourceReport, resources
from qtabq.synthesis.sampling import RareConditionError
from qtabq.synthesis.synthesizer import QuantumSynthesizer
from qtabq.training.repair import valid_values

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
