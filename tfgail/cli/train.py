"""`tfgail train`: its flags, and what it prints at the end."""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import Any

from tfgail.cli.quiet import quiet_start

# Each is shorthand for the gin binding tfgail.train.NAME.
_SHORTHAND = ("root_dir", "env", "demos", "expert", "init_from", "steps", "seed")


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        help="train a policy and export it as a SavedModel",
        description="Trains a policy and exports it to ROOT_DIR/policy. The same command on the "
        "same folder resumes; a larger --steps extends.",
        allow_abbrev=False,
    )
    parser.set_defaults(command=_train)
    parser.add_argument(
        "--gin_file",
        action="append",
        required=True,
        metavar="FILE",
        help="a path or a preset's name (gail_ppo.gin, bc.gin, sac.gin, ...); repeat it to add an "
        "overlay such as from_scratch.gin",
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
    parser.add_argument("--env", metavar="ID", help="a Gymnasium id, or module:Id")
    parser.add_argument("--demos", metavar="PATH", help="the demonstrations")
    parser.add_argument(
        "--expert", help="for dagger.gin: a run folder, a SavedModel or module:function"
    )
    parser.add_argument("--init_from", metavar="RUN", help="start from this run's policy")
    parser.add_argument(
        "--steps",
        type=whole_number,
        metavar="N",
        help="environment steps, or gradient steps if offline (default: sized to the task)",
    )
    parser.add_argument("--seed", type=whole_number, metavar="N", help="default: 0")


def whole_number(text: str) -> int:
    """Reads 300000, 300_000 and 3e5."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(text) if text.isdigit() else int(float(text))


def _train(options: argparse.Namespace) -> None:
    started = time.monotonic()
    quiet_start()
    from tfgail import config

    # So that `--env module:Id` finds a module in the current folder, however tfgail was started.
    sys.path.append(os.getcwd())
    given = {name: getattr(options, name) for name in _SHORTHAND}
    flags = {name: value for name, value in given.items() if value is not None}
    run = config.prepare_run(options.gin_file, options.gin_param, flags, started)
    print(_outcome(config.execute(run), run.folder.policy))


def _outcome(summary: dict[str, Any], policy: Path) -> str:
    lines = [f"Policy: {policy} (from step {summary['selected_step']:,})"]
    if summary["return_mean"] is not None:
        expert = summary["expert_return"]
        lines.append(
            f"Return: {summary['return_mean']:.1f} +/- {summary['return_std']:.1f} over "
            f"{summary['episodes']} fresh episodes"
            + ("" if expert is None else f"; the expert's is {expert:.1f}")
        )
    if summary["held_out_error"] is not None:
        lines.append(f"Held-out action error: {summary['held_out_error']:.4g}")
    return "\n".join(lines)
