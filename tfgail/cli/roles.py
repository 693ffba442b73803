"""The commands of a distributed run: `tfgail server`, `learner`, `collector` and `evaluator`."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any

from tfgail.cli import flags, train
from tfgail.cli.quiet import quiet_start
from tfgail.core.errors import UserError

_PORT = 8008
_MORE = "Give every role of a run the same gin files and flags. They may start in any order."


def add_to(commands: Any) -> None:
    parser = flags.add_command(commands, "server", _server, "hold a run's Reverb tables", _MORE)
    train.add_flags(parser)
    parser.add_argument(
        "--listen",
        default="lo",
        metavar="INTERFACE",
        help="its name or address; anyone who can reach it can read and change the run's data "
        "(default: lo, this machine only)",
    )
    parser.add_argument(
        "--port", type=flags.whole_number, default=_PORT, metavar="N", help=f"default: {_PORT}"
    )
    for name, function, summary in (
        ("learner", train.train, "train on what collectors send to a server"),
        ("collector", _collector, "collect experience with a learner's policy"),
        ("evaluator", _evaluator, "evaluate a learner's policies while it trains"),
    ):
        parser = flags.add_command(commands, name, function, summary, _MORE)
        train.add_flags(parser)
        parser.add_argument(
            "--server",
            type=lambda text: text if ":" in text.rpartition("]")[2] else f"{text}:{_PORT}",
            required=True,
            metavar="HOST:PORT",
        )


@contextlib.contextmanager
def _parsed(options: argparse.Namespace) -> Iterator[Any]:
    """Yields the settings and the folder of any role but the learner. It runs on the CPU."""
    given = train.settings(options) | {"device": "cpu"}
    quiet_start()
    from tfgail.api import parse
    from tfgail.config.messages import plain_errors
    from tfgail.distributed import strategies

    strategies.select_device("cpu")
    with plain_errors():
        parsed = parse(options.gin_file, options.gin_param, given)
        yield parsed.settings, parsed.folder


def _server(options: argparse.Namespace) -> None:
    if not 0 < options.port < 2**16:
        raise UserError(f"--port must be from 1 to 65535, not {options.port}.")
    with _parsed(options) as (settings, _):
        from tfgail.assembly.roles import serve

        serve(settings, options.listen, options.port)


def _collector(options: argparse.Namespace) -> None:
    with _parsed(options) as (settings, folder):
        from tfgail.assembly.roles import collect

        collect(settings, folder)


def _evaluator(options: argparse.Namespace) -> None:
    with _parsed(options) as (settings, folder):
        from tfgail.assembly.roles import evaluate

        evaluate(settings, folder)
