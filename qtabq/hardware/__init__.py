"""Where circuits run: Aer, simulated chips and IBM's hardware, behind one `Device`."""

from qtabq.errors import BudgetError, JobError, TooLargeError
from qtabq.hardware.compiling.gate_counts import GateCounts
from qtabq.hardware.compiling.profiles import Profile, load_profile, profile_names
from qtabq.hardware.device import Device, DeviceLike, check_device
from qtabq.hardware.ibm.listing import cancel_jobs, list_jobs
from qtabq.hardware.resources import CircuitResources, FeedForwardResources
from qtabq.hardware.shots import Job, Shots
from qtabq.noise.model import SOURCES, Noise

__all__ = [
    "SOURCES",
    "BudgetError",
    "CircuitResources",
    "Device",
    "DeviceLike",
    "FeedForwardResources",
    "GateCounts",
    "Job",
    "JobError",
    "Noise",
    "Profile",
    "Shots",
    "TooLargeError",
    "cancel_jobs",
    "check_device",
    "list_jobs",
    "load_profile",
    "profile_names",
]
