"""Where circuits run: Aer, simulated chips and IBM's hardware, behind one `Device`."""

from qtabq.hardware.device import Device
from qtabq.hardware.errors import BudgetError, JobError, TooLargeError
from qtabq.hardware.noise import SOURCES, Noise
from qtabq.hardware.profiles import Profile, load_profile, profile_names
from qtabq.hardware.resources import CircuitResources, GateCounts
from qtabq.hardware.shots import Job, Shots

__all__ = [
    "SOURCES",
    "BudgetError",
    "CircuitResources",
    "Device",
    "GateCounts",
    "Job",
    "JobError",
    "Noise",
    "Profile",
    "Shots",
    "TooLargeError",
    "load_profile",
    "profile_names",
]
