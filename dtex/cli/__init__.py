"""The command line. Importing it loads no heavy library, so that ``--help`` is instant."""

from dtex.cli.application import cli, main

__all__ = ["cli", "main"]
