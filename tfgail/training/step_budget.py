"""Divides the simulator's steps among training, policy selection and the final measurement.

An episode's length is not known beforehand, so each is counted at the horizon.
"""

from typing import NamedTuple

from tfgail.core.errors import LOGGER, UserError
from tfgail.envs.task import Task
from tfgail.evaluation.evaluators import default_num_episodes
from tfgail.evaluation.selection import NUM_CANDIDATES
from tfgail.feeds.feed import Feed
from tfgail.training.train_config import TrainConfig

ANIMATION_STEPS = 200
# This covers the steps that time the simulator and rehearse the export.
_CHECKING_STEPS = 16
_SELECTION_SHARE, _MEASUREMENT_SHARE = 0.12, 0.1
_MIN_EPISODES = 4
_EVALUATIONS_TO_SETTLE = 4
_REEVALUATION_FACTOR = 3


class Schedule(NamedTuple):
    """How a run spends its steps.

    Attributes:
        steps: The length of training.
        interval: The steps between evaluations, or 0 if there are none.
        episodes: The episodes of each evaluation.
        reevaluation_episodes: The episodes on which each of the last candidates is evaluated again.
        final_episodes: The episodes of the final measurement.
        animation: Whether an animation is recorded.
    """

    steps: int
    interval: int
    episodes: int
    reevaluation_episodes: int
    final_episodes: int
    animation: bool


def schedule_for(
    config: TrainConfig, task: Task, feed: Feed, steps: int, start_episodes: int
) -> Schedule:
    """Returns the schedule of a run that plays `start_episodes`, and would train for `steps`."""
    final_episodes, animation, allowance = config.final_episodes, config.animation, None
    if config.step_budget:
        measured = 2 if feed.online and feed.data == "offline" else 1  # DAgger's expert plays too.
        share = _MEASUREMENT_SHARE if feed.online else 1.0
        left = config.step_budget - _CHECKING_STEPS - start_episodes * task.horizon
        affordable = max(int(share * left) // (measured * task.horizon), 0)
        final_episodes = min(final_episodes, affordable)
        left -= measured * final_episodes * task.horizon
        # The animation is played once, and once more to render it.
        animation = animation and final_episodes > 0 and left > 20 * ANIMATION_STEPS
        left -= animation * 2 * min(ANIMATION_STEPS, task.horizon)
        if feed.online:
            allowance = int(_SELECTION_SHARE * left) // task.horizon if config.evaluations else 0
            left -= allowance * task.horizon
            steps = min(steps, left - feed.steps_past_the_end(task.horizon))
        if steps < 1 or left < 0:
            raise UserError(
                f"A step_budget of {config.step_budget:,} leaves no room to train. Raise it, or "
                "lower the feed's num_envs or rollout_steps."
            )
    if config.selection_fraction is not None and not config.eval_episodes and feed.online:
        wanted = max(int(config.selection_fraction * steps) // task.horizon, _MIN_EPISODES)
        allowance = wanted if allowance is None else min(allowance, wanted)
    selection = _selection(config, task, feed, steps, allowance)
    if config.step_budget and feed.online:
        LOGGER.info(
            "Of the %s steps, training takes %s, selection up to %d episodes, and the final "
            "measurement %d.",
            *(f"{config.step_budget:,}", f"{steps:,}", allowance, final_episodes),
        )
    return Schedule(steps, *selection, final_episodes, animation)


def _selection(
    config: TrainConfig, task: Task, feed: Feed, steps: int, allowance: int | None
) -> tuple[int, int, int]:
    """Returns the interval and both numbers of episodes, for at most `allowance` episodes."""
    if not config.evaluations:
        return 0, 0, 0
    interval = max(steps // config.evaluations, 1)
    if not feed.online:
        return interval, 0, 0
    if config.settle_steps and config.imitation and not config.export_latest:
        interval = max(min(interval, config.settle_steps // _EVALUATIONS_TO_SETTLE), 1)
    episodes = config.eval_episodes or default_num_episodes(task)
    if allowance is None:
        return interval, episodes, _REEVALUATION_FACTOR * episodes
    # A clone that is fine-tuned stays a candidate beside the best.
    finalists = NUM_CANDIDATES + bool(config.init_from or config.clone)
    again = min(allowance // (3 * finalists), _REEVALUATION_FACTOR * episodes)
    left = allowance - finalists * again
    count = min(steps // interval + 1, left)  # The first is at step 0.
    if count < 2:
        return 0, 0, 0
    return -(-steps // (count - 1)), min(left // count, episodes), again
