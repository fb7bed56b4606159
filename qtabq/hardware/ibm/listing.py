"""List and cancel journalled jobs: the functions behind `qtabq jobs`."""

from collections.abc import Iterable
from dataclasses import asdict

import pandas as pd

from qtabq.hardware.ibm.journal import FINAL, journals
from qtabq.hardware.ibm.service import Service
from qtabq.storage import StrPath

_FIELDS = ["job_id", "kind", "backend", "status", "created", "rows", "shots", "price", "usage"]


def list_jobs(
    run: str | None = None, *, refresh: bool = False, home: StrPath | None = None
) -> pd.DataFrame:
    """List the jobs and Sessions that runs have sent to IBM.

    Parameters
    ----------
    run : str, optional
        A run's name. By default all runs are listed.
    refresh : bool, default=False
        Ask IBM about unfinished jobs. Without this, nothing connects.
    home : path, optional
        The folder for journals, as given to `Device`.

    Returns
    -------
    pandas.DataFrame
        A row for each job. `price` is the estimate and `usage` what IBM reported, in QPU seconds.
        `charged` is what counts against the run's `budget`. `resource_units` is IBM's bill, which
        counts against `unit_budget`.

    Examples
    --------
    >>> list_jobs(home="no-such-folder").empty
    True
    """
    service, rows = Service(), []
    for journal in journals(run, home):
        if refresh:
            with journal.edit() as ledger:
                service.settle(journal, ledger)
        ledger = journal.read()
        shared = {"run": journal.run, "budget": ledger.budget, "unit_budget": ledger.unit_budget}
        rows += [asdict(entry) | shared | {"charged": entry.charge} for entry in ledger.entries]
    return pd.DataFrame(
        rows, columns=["run", *_FIELDS, "charged", "budget", "resource_units", "unit_budget"]
    )


def cancel_jobs(
    run: str, job_ids: Iterable[str] | str | None = None, *, home: StrPath | None = None
) -> list[str]:
    """Cancel a run's unfinished jobs.

    Parameters
    ----------
    run : str
        The run's name.
    job_ids : str or iterable of str, optional
        The jobs to cancel. By default all unfinished jobs and Sessions are cancelled.
    home : path, optional
        The folder for journals, as given to `Device`.

    Returns
    -------
    list of str
        The ids of those that were stopped.

    Raises
    ------
    ValueError
        If there is no such run or job.

    Examples
    --------
    >>> cancel_jobs("adult-1", home="no-such-folder")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ValueError: No run 'adult-1' in ...
    """
    (journal,), service, stopped = journals(str(run), home), Service(), []
    chosen = job_ids if job_ids is None else {job_ids} if isinstance(job_ids, str) else {*job_ids}
    with journal.edit() as ledger:
        service.settle(journal, ledger)
        if unknown := (chosen or set()) - {entry.job_id for entry in ledger.entries}:
            raise ValueError(f"Run {run!r} has no job {unknown.pop()!r}. List its jobs first.")
        for entry in reversed(ledger.entries):  # jobs before the Session that holds them
            if entry.status not in (*FINAL, "SENDING") and (
                chosen is None or entry.job_id in chosen
            ):
                service.cancel(entry)
                service.refresh(journal, entry)
                if entry.status == "CANCELLED" or entry.kind == "session":
                    stopped.append(str(entry.job_id))
    return stopped[::-1]
