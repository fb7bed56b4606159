"""What can go wrong between a circuit and its shots."""


class BudgetError(RuntimeError):
    """A call would spend more QPU time than its run has left. None of it was sent."""


class JobError(RuntimeError):
    """A job failed, was cancelled, timed out or could not be reached."""


class TooLargeError(ValueError):
    """A circuit does not fit the chip, or its simulation does not fit this machine."""
