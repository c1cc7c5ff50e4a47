"""The `tightrope` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from tightrope.cli.app import main

__all__ = ["main"]
