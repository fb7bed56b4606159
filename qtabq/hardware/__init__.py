"""Where circuits run: Aer, simulated chips and IBM's hardware, behind one `Device`."""

from qtabq.hardware.counts import GateCounts
from qtabq.hardware.device import Device
from qtabq.hardware.errors import BudgetError, JobError, TooLargeError
from qtabq.hardware.jobs import cancel_jobs, list_jobs
from qtabq.hardware.noise import SOURCES, Noise
from qtabq.hardware.profiles import Profile, load_profile, profile_names
from qtabq.hardware.resources import CircuitResources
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
    "cancel_jobs",
    "list_jobs",
    "load_profile",
    "profile_names",
]
