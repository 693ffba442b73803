"""The `tfgail` command. Nothing here imports TensorFlow, so help and flag errors are instant."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from tfgail.cli import demos, roles, runs, train
from tfgail.core.errors import UserError
from tfgail.runtime import interrupts, watchdog
from tfgail.runtime.files import DRAFT


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See '{self.prog} --help'.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. Returns 0 on success, 2 for a user's mistake, and 130 when interrupted."""
    status = _run(arguments)
    watchdog.exit_if_stuck(status)
    return status


def _run(arguments: Sequence[str] | None) -> int:
    parser = _Parser(prog="tfgail", description="Imitation learning for TF-Agents.")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (train, runs, demos, roles):
        module.add_to(commands)
    interrupts.install_handlers()
    # This lets `module:name` find a module in the current folder, however tfgail was started.
    sys.path.append(os.getcwd())
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        options = parser.parse_args(arguments, argparse.Namespace(arguments=arguments))
        options.command(options)
    except UserError as error:
        print(f"tfgail: error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        where = f" ({str(error.filename).replace(DRAFT, '')})" if error.filename else ""
        print(f"tfgail: error: {error.strerror or error}{where}.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        resumes = (
            " The same command resumes the run." if arguments[0] in ("train", "learner") else ""
        )
        print(f"tfgail: interrupted.{resumes}", file=sys.stderr)
        return interrupts.EXIT_STATUS
    return 0
