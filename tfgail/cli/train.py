"""`tfgail train`: its flags, and what it prints at the end."""

import argparse
import time
from pathlib import Path
from typing import Any

from tfgail.cli import flags
from tfgail.cli.quiet import quiet_start
from tfgail.cli.runs import format_metrics
from tfgail.data.options import CHOOSING

# Each is shorthand for the gin binding tfgail.train.NAME.
_SHORTHAND = (
    *("root_dir", "env", "demos", "expert", "init_from", "steps", "seed", "allow_changes"),
    *("action_mask", "collectors", "server", "device", "step_budget", "minutes"),
)


def add_to(commands: Any) -> None:
    parser = flags.add_command(
        commands,
        "train",
        train,
        "train a policy and export it as a SavedModel",
        "The same command on the same folder resumes; a larger --steps extends.",
    )
    add_flags(parser, needs_preset=False)


def add_flags(parser: argparse.ArgumentParser, *, needs_preset: bool = True) -> None:
    """Adds the flags that `tfgail train` shares with the roles of a distributed run."""
    parser.set_defaults(server=None)
    parser.add_argument(
        "--gin_file",
        action="append",
        required=needs_preset,
        default=[],
        metavar="FILE",
        help="a path or a preset's name (gail_ppo.gin, bc.gin, sac.gin, ...); repeat it to add an "
        "overlay such as from_scratch.gin (default: a preset that suits --demos and --env)",
    )
    parser.add_argument(
        "--gin_param",
        "--gin_bindings",
        action="append",
        default=[],
        metavar="BINDING",
        help="such as 'tfgail.PPOAgent.learning_rate = 1e-4'; may be repeated",
    )
    parser.add_argument("--root_dir", help="the run folder (default: runs/PRESET_ENV_seedN)")
    parser.add_argument("--env", help="a Gymnasium id, module:Id or module:function")
    parser.add_argument(
        "--action_mask",
        metavar="KEY",
        help="the key that marks the legal actions, or none (default: an evident one)",
    )
    parser.add_argument(
        "--demos",
        action="append",
        metavar="PATH",
        help="the demonstrations; repeat it to mix several",
    )
    parser.add_argument(
        "--expert", help="for dagger.gin: a run folder, a SavedModel or module:function"
    )
    parser.add_argument("--init_from", metavar="RUN", help="start from this run's policy")
    parser.add_argument(
        "--steps",
        type=flags.whole_number,
        metavar="N",
        help="environment steps, or gradient steps if offline (default: sized to the task)",
    )
    parser.add_argument(
        "--minutes", type=float, metavar="N", help="fit the training into this much wall time"
    )
    parser.add_argument(
        "--step_budget",
        type=flags.whole_number,
        metavar="N",
        help="the most simulator steps in all, with selection and the final measurement",
    )
    parser.add_argument("--seed", type=flags.whole_number, metavar="N", help="default: 0")
    parser.add_argument(
        "--collectors",
        type=flags.whole_number,
        metavar="N",
        help="processes that share the environments, for a slow simulator",
    )
    parser.add_argument("--device", type=str.lower, choices=("auto", "cpu", "gpu"))
    parser.add_argument(
        "--allow_changes",
        action="store_true",
        default=None,
        help="resume even though the settings or the demonstrations differ",
    )
    flags.add_demonstration_flags(parser)


def settings(options: argparse.Namespace) -> dict[str, Any]:
    """Returns the `tfgail.train` settings that the flags give."""
    return flags.given(options, _SHORTHAND + CHOOSING) | flags.reading(options)


def train(options: argparse.Namespace) -> None:
    started, given = time.monotonic(), settings(options)
    quiet_start()
    from tfgail.api import train_as_command

    run = train_as_command(options.gin_file, options.gin_param, given, options.arguments, started)
    summary, folder = run.summary, run.root_dir
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    if not summary:
        return print("Finished. The chief worker has the run folder.")
    print(f"Policy: {folder / 'policy'} (from step {summary['selected_step']:,})")
    for line in format_metrics(summary):
        print(line)
    if summary["held_out_error"] is not None:
        print(f"Held-out action error: {summary['held_out_error']:.4g}")
    if "held_out_energy_score" in summary:
        print(f"Held-out energy score: {summary['held_out_energy_score']:.4g}")
    print(f"Report: {folder / 'report.html'}")
    if "verdict" in summary:
        print(summary["verdict"])
        for warning in summary["warnings"]:
            print(f"  - {warning}")
