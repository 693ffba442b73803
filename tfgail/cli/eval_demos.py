"""`tfgail eval RUN --demos PATH`: a policy's error on recorded actions, without a simulator."""

import argparse
import ast
import json
from collections.abc import Callable
from typing import Any

from tfgail.cli import flags
from tfgail.core.errors import UserError, notice

# New logs are read as the run's were, as far as these settings go. The others describe one file.
_INHERITED = ("columns", "images", "header", "decimal", "axes", "ends", "last_step", "action_type")


def evaluate(options: argparse.Namespace, load: Callable[[argparse.Namespace], Any]) -> None:
    """Prints the errors of the policy that `load` gives."""
    if options.env or options.video:
        raise UserError("--demos needs no simulator, so leave out --env and --video.")
    given, policy = flags.reading(options), load(options)
    reading = _recorded_reading(options) | given
    from tfgail.evaluation.action_error import action_errors
    from tfgail.policies.exported_py_policy import exported_specs
    from tfgail.training.recorded_logs import load_for_policy

    observation_spec, action_spec, _ = exported_specs(policy.path)
    policy.check_fits(observation_spec, action_spec)
    choosing = flags.given(options, flags.CHOOSING)
    demonstrations = load_for_policy(
        policy, options.demos, reading, choosing, action_spec, in_bounds=False
    )
    errors = action_errors(policy, demonstrations, action_spec, demonstrations.action_names)
    print(json.dumps(errors, indent=2) if options.json else "\n".join(_lines(errors)))


def _recorded_reading(options: argparse.Namespace) -> dict[str, Any]:
    from tfgail.training.run_folder import RunFolder

    settings = (RunFolder(options.run).read_record() or {}).get("settings", {})
    texts = {name: settings.get(f"train.{name}", "None") for name in _INHERITED}
    given = flags.reading(options)
    reading = {
        name: ast.literal_eval(text)
        for name, text in texts.items()
        if text != "None" and name not in given and not text.startswith(("%", "@"))
    }
    if reading:
        notice(f"Reading as the run did, with {reading}. A flag replaces any of these.")
    return reading


def _lines(errors: dict[str, Any]) -> list[str]:
    rows = [("", "Error", "A constant's", "Steps")]
    for each in errors["dimensions"]:
        style = ".1%" if "classes" in each else ".4g"
        rows.append(
            (each["name"], f"{each['error']:{style}}", f"{each['constant_error']:{style}}", "")
        )
        rows += [
            (f"  {x['class']}", f"{x['error']:.1%}", "", f"{x['steps']:,}")
            for x in each.get("classes", ())
        ]
    if not any(row[3] for row in rows[1:]):
        rows[0] = (*rows[0][:3], "")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        f"Action error: {errors['action_error']:.4g} over {errors['steps']:,} steps of "
        f"{errors['episodes']:,} episodes; the best constant action's is "
        f"{errors['constant_error']:.4g}",
        *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
    ]
