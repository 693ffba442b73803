"""The `tfgail` command. Nothing here imports TensorFlow, so help and flag errors are instant."""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, TextIO

from tfgail.cli import demos, roles, runs, serve, train
from tfgail.core.errors import UserError, printable
from tfgail.runtime import interrupts, trust, watchdog
from tfgail.runtime.files import DRAFT


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See '{self.prog} --help'.")


class _PrintableStream:
    """Spells out the terminal's escapes in all that is printed, since files' text is among it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(printable(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. Returns 0 on success, 2 for a user's mistake, and 130 when interrupted."""
    status = _run(arguments)
    watchdog.exit_if_stuck(status)
    return status


def _run(arguments: Sequence[str] | None) -> int:
    parser = _Parser(prog="tfgail", description="Imitation learning for TF-Agents.")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (train, runs, serve, demos, roles):
        module.add_to(commands)
    _add_trust_flags(commands)
    interrupts.install_handlers()
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        options = parser.parse_args(arguments, argparse.Namespace(arguments=arguments))
        # While a person records, a task may draw itself in the terminal.
        is_recording = list(arguments[:2]) == ["demos", "record"]
        stdout: Any = sys.stdout if is_recording else _PrintableStream(sys.stdout)
        with trust.granted(getattr(options, "trust", False)), contextlib.redirect_stdout(stdout):
            _search_current_folder(options)
            options.command(options)
    except UserError as error:
        print(f"tfgail: error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        where = f" ({str(error.filename).replace(DRAFT, '')})" if error.filename else ""
        print(f"tfgail: error: {printable(f'{error.strerror or error}{where}')}.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        resumes = (
            " The same command resumes the run." if arguments[0] in ("train", "learner") else ""
        )
        print(f"tfgail: interrupted.{resumes}", file=sys.stderr)
        return interrupts.EXIT_STATUS
    return 0


def _add_trust_flags(commands: Any) -> None:
    """Gives the flag to each command that takes a run folder or a gin file."""
    for parser in commands.choices.values():
        for action in list(parser._actions):
            if isinstance(action, argparse._SubParsersAction):
                _add_trust_flags(action)
        if {"run", "runs", "gin_file"} & {action.dest for action in parser._actions}:
            parser.add_argument(
                "--trust", action="store_true", help="run the code that a received run folder names"
            )


def _search_current_folder(options: argparse.Namespace) -> None:
    """Lets `module:name` find a module in the current folder, however tfgail was started.

    Libraries try to import modules that may not be installed, and a received run folder could
    supply those. So one is searched only for a module that the user names.
    """
    is_run = any(Path(x).exists() for x in ("run.json", "operative_config.gin", "saved_model.pb"))
    named = [":" in (getattr(options, name, None) or "") for name in ("env", "expert")]
    named += getattr(options, "gin_param", None) or ()
    named += [x for x in getattr(options, "gin_file", None) or () if "operative_config" not in x]
    if not is_run or trust.is_granted() or any(named):
        sys.path.append(os.getcwd())
