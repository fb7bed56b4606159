"""The progress bar that long fits share."""

from tqdm import tqdm


def progress_bar(total: int | None, unit: str, show: bool, initial: int = 0) -> tqdm:
    """A bar that stays away from work which is done within two seconds."""
    return tqdm(total=total, initial=initial, unit=unit, disable=not show, delay=2, leave=False)
