"""`qtabq jobs`."""

import argparse

import qtabq


def jobs_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("run", nargs="?", help="a run's name (default: all runs)")
    option("--refresh", action="store_true", help="ask IBM for the current status")
    option("--cancel", nargs="*", metavar="JOB", help="these jobs, or all that are unfinished")


def jobs(args: argparse.Namespace) -> None:
    """List or cancel the jobs sent to IBM."""
    if args.cancel is not None:
        if args.run is None:
            raise ValueError("Name the run to cancel in: qtabq jobs RUN --cancel [JOB ...]")
        print(
            "Cancelled:", ", ".join(qtabq.cancel_jobs(args.run, args.cancel or None)) or "nothing"
        )
    listing = qtabq.list_jobs(args.run, refresh=args.refresh)
    print(listing.dropna(axis=1, how="all").to_string(index=False) if len(listing) else "No jobs.")
