"""`python -m qtabq` is the `qtabq` command."""

from qtabq.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
