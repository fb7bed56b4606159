"""The `qtabq` command: a thin layer over the API, which it imports only when it runs."""

import argparse
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import qtabq
from qtabq.cli import clustering, evaluation, jobs, synthesis
from qtabq.cli.options import with_flags

_COMMANDS: dict[Callable[..., int | None], Callable[..., None]] = {
    synthesis.synthesize: synthesis.synthesize_options,
    synthesis.sample: synthesis.sample_options,
    evaluation.split: evaluation.split_options,
    evaluation.evaluate: evaluation.evaluate_options,
    evaluation.audit: evaluation.audit_options,
    clustering.cluster: clustering.cluster_options,
    jobs.jobs: jobs.jobs_options,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    args = _parser().parse_args(argv)

    def tell(prefix: str, message: object) -> None:
        print(prefix, with_flags(str(message), vars(args)), file=sys.stderr)

    with warnings.catch_warnings(), _exit_on_termination():
        warnings.showwarning = lambda message, *_, **__: tell("note:", message)
        try:
            return args.command(args) or 0
        except (ImportError, OSError, RuntimeError, ValueError) as error:
            tell("qtabq:", error)
            return 1
        except KeyboardInterrupt:
            return 130


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Let SIGTERM unwind the command, so that it leaves no half-written file."""
    with ExitStack() as restore:
        with suppress(ValueError):  # only the main thread can handle signals
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            restore.callback(signal.signal, signal.SIGTERM, before)
        yield


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="qtabq", description=qtabq.__doc__)
    parser.add_argument("--version", action="version", version=qtabq.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command, add_options in _COMMANDS.items():
        summary = command.__doc__
        own = commands.add_parser(command.__name__, help=summary, description=summary)
        own.set_defaults(command=command)
        add_options(own)
    return parser
