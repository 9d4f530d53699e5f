"""The command line: each public function is a subcommand with the same words."""

from .commands import main
