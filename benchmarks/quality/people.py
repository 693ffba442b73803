"""Clones people's recordings with flow.gin, fine-tunes the clone, and plays fresh episodes.

    python -m benchmarks.quality.people --rows push_t_states [--seeds 0 1 2]

A Push-T episode's score is its best reward, which is the coverage over 0.95, up to 1. "push_t_30"
and "door" go on with gail_flow.gin, which never sees a reward. "push_t_reward" goes on with
fine_tune.gin, and "push_t_success" also charges for each step until success.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tfgail
from benchmarks import harness

_STEP_COSTS = {"push_t_reward": 0.0, "push_t_success": 0.2}
_OBSERVATIONS = {f"push_t_{kind}": kind for kind in ("states", "keypoints", "pixels")}
ROWS = (*_OBSERVATIONS, "push_t_30", "door", *_STEP_COSTS)


def task(row: str, data: Path) -> tuple[Any, Callable[[], Any]]:
    """Returns a row's demonstrations, and the function that makes its simulator."""
    from benchmarks.tasks import people

    if row == "door":
        return tfgail.load_demonstrations(data / "minari/D4RL/door/human-v2"), people.door
    kind = _OBSERVATIONS.get(row, "states")
    return people.push_t_recordings(data, kind), getattr(people, f"push_t_{kind}")


def figures_of(run: Any, make_env: Callable[[], Any], episodes: int) -> harness.Figures:
    """Returns the mean of the episodes' best rewards, its standard error, and the success rate."""
    seeds = range(harness.FIRST_SEED, harness.FIRST_SEED + episodes)
    played = harness.play(harness.acting(run), make_env, seeds)
    return {
        "score": played.best_rewards.mean(),
        "error": played.best_rewards.std() / episodes**0.5,
        "success": played.successes.mean(),
        "minutes": run.summary["wall_seconds"] / 60,
    } | {name: run.summary.get(name) for name in ("held_out_error", "held_out_energy_score")}


def measure(trial: harness.Trial, options: harness.Options) -> harness.Figures:
    from benchmarks.tasks.people import push_t_until_success

    demos, make_env = task(trial.row, options.data)
    given: dict[str, Any] = {"demos": demos} | ({"first": 30} if trial.row == "push_t_30" else {})
    run = harness.train(trial._replace(method="clone"), options, "flow.gin", **given)
    if trial.method == "fine-tuned":
        preset, given = "gail_flow.gin", given | {"env": make_env}
        if trial.row in _STEP_COSTS:
            rewarded = functools.partial(push_t_until_success, _STEP_COSTS[trial.row])
            preset, given = "fine_tune.gin", {"env": rewarded}
        given |= {"init_from": run.root_dir, "final_episodes": 0}
        run = harness.train(trial, options, preset, **given)
    return figures_of(run, make_env, options.episodes)


if __name__ == "__main__":
    flags = harness.parser(__doc__, ROWS)
    flags.add_argument("--episodes", type=int, default=300)
    options = flags.parse_args()
    harness.complete(measure, harness.trials(options, ["clone"]), options)
    tuned = [x for x in harness.trials(options, ["fine-tuned"]) if x.row not in _OBSERVATIONS]
    record = harness.complete(measure, tuned, options)
    forms = {"score": ".3f", "success": ".1%", "minutes": ".1f", "held_out_energy_score": ".3g"}
    lines = (
        [row, method, *(harness.by_seed(found, *each) for each in forms.items())]
        for row in options.rows
        for method in ("clone", "fine-tuned")
        if (found := record.of(row, method))
    )
    print(harness.table(["Task", "Policy", "Score", "Success", "Minutes", "Energy score"], lines))
