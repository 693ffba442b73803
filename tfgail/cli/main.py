"""The `tfgail` command. Nothing here imports TensorFlow, so help and flag errors are instant."""

import argparse
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from tfgail.cli import train
from tfgail.core.errors import UserError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See '{self.prog} --help'.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 2 for a user's mistake, and 130 when interrupted."""
    parser = _Parser(prog="tfgail", description="Imitation learning for TF-Agents.")
    train.add_to(parser.add_subparsers(title="commands", required=True, metavar="COMMAND"))
    for interruption in (signal.SIGINT, signal.SIGTERM):
        signal.signal(interruption, signal.default_int_handler)
    try:
        options = parser.parse_args(arguments)
        options.command(options)
    except UserError as error:
        print(f"tfgail: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("tfgail: interrupted. The same command resumes the run.", file=sys.stderr)
        return 130
    return 0
