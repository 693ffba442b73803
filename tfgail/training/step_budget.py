"""Divides the simulator's steps among training, policy selection and the final measurement.

An episode's length is not known beforehand, so each is counted at the horizon.
"""

from typing import NamedTuple

from tfgail.config.settings import Settings
from tfgail.core.errors import LOGGER, UserError
from tfgail.envs.task import Task
from tfgail.evaluation.evaluators import FINAL_ROUNDS, default_num_episodes
from tfgail.evaluation.selection import NUM_CANDIDATES
from tfgail.feeds.feed import Feed

ANIMATION_STEPS = 200
# This covers the steps that time the simulator and try the export.
_CHECKING_STEPS = 16
_SELECTION_SHARE, _MEASUREMENT_SHARE = 0.12, 0.1
_MIN_EPISODES = 4
_EVALUATIONS_TO_SETTLE = 4
# A run whose length was left open may take this multiple of its usual steps, while it improves.
_EXTENSION_FACTOR = 3
# A close final between candidates may take this fraction of the steps that training took.
_FINAL_SHARE = 0.2
# A policy that fails in 3% more episodes than a flawless start passes this many one time in 20.
_COMPARISON_EPISODES = 100


class Schedule(NamedTuple):
    """How a run spends its steps.

    Attributes:
        steps: The length of training.
        interval: The steps between evaluations, or 0 if there are none.
        episodes: The episodes of each evaluation.
        reevaluation_episodes: The episodes on which each of the last candidates is evaluated again.
        final_episodes: The episodes of the final measurement.
        animation: Whether an animation is recorded.
        comparison_episodes: The episodes that the policy of `init_from` and its best successor each
            play, where the task reports success.
        max_steps: The length up to which a run that is still improving goes on, or 0.
        final_share: The fraction of the training's steps up to which a close final goes on.
        contest_steps: The steps that may settle how each candidate acts, or None for greedily.
    """

    steps: int
    interval: int
    episodes: int
    reevaluation_episodes: int
    final_episodes: int
    animation: bool
    comparison_episodes: int = 0
    max_steps: int = 0
    final_share: float = 0.0
    contest_steps: int | None = None


def schedule_for(
    settings: Settings, task: Task, feed: Feed, steps: int, start_episodes: int
) -> Schedule:
    """Returns the schedule of a run that plays `start_episodes`, and would train for `steps`."""
    evaluation, budget = settings.evaluation, settings.length.step_budget
    final_episodes, animation, allowance = evaluation.final_episodes, evaluation.animation, None
    imitates = settings.algorithm.imitation
    has_start = bool(settings.start.init_from or settings.start.clone) and feed.online
    selects = evaluation.evaluations > 0 and not evaluation.export_latest
    compares = has_start and selects and not imitates
    comparison = _COMPARISON_EPISODES * compares
    if budget:
        measured = 2 if feed.online and feed.data == "offline" else 1  # DAgger's expert plays too.
        share = _MEASUREMENT_SHARE if feed.online else 1.0
        left = budget - _CHECKING_STEPS - start_episodes * task.horizon
        affordable = max(int(share * left) // (measured * task.horizon), 0)
        final_episodes = min(final_episodes, affordable)
        left -= measured * final_episodes * task.horizon
        # The animation is played once, and once more to render it.
        animation = animation and final_episodes > 0 and left > 20 * ANIMATION_STEPS
        left -= animation * 2 * min(ANIMATION_STEPS, task.horizon)
        if feed.online:
            allowance = (
                int(_SELECTION_SHARE * left) // task.horizon if evaluation.evaluations else 0
            )
            left -= allowance * task.horizon
            steps = min(steps, left - feed.steps_past_the_end(task.horizon))
            comparison = min(comparison, allowance // 4)
            allowance -= 2 * comparison
        if steps < 1 or left < 0 or (compares and not comparison):
            raise _too_small(budget, task, feed, start_episodes, compares=compares)
    if evaluation.selection_fraction is not None and not evaluation.eval_episodes and feed.online:
        wanted = max(int(evaluation.selection_fraction * steps) // task.horizon, _MIN_EPISODES)
        allowance = wanted if allowance is None else min(allowance, wanted)
    if budget and feed.online:
        LOGGER.info(
            "Of the %s steps, training takes %s, selection up to %d episodes, and the final "
            "measurement %d.",
            *(f"{budget:,}", f"{steps:,}", (allowance or 0) + 2 * comparison, final_episodes),
        )
    interval, episodes, again = _selection(settings, task, feed, steps, allowance)
    is_open = settings.length.settle_steps and not (settings.length.steps or budget)
    # A simulator whose steps are counted, or that may be a real machine, plays nothing extra.
    is_free = imitates and allowance is None and bool(task.source and not task.source.is_single)
    return Schedule(
        *(steps, interval, episodes, again, final_episodes, animation, comparison),
        max_steps=_EXTENSION_FACTOR * steps if is_open else 0,
        final_share=_FINAL_SHARE * is_free,
        contest_steps=interval * is_free if evaluation.contest else None,
    )


def _too_small(
    budget: int, task: Task, feed: Feed, start_episodes: int, *, compares: bool
) -> UserError:
    """Names what takes the most of the budget, and a budget that is enough."""
    start, first_update = start_episodes * task.horizon, feed.steps_past_the_end(task.horizon)
    warmup = getattr(feed, "warmup_steps", 0)
    selection = int(_MIN_EPISODES * task.horizon / _SELECTION_SHARE) if compares else 0
    one_round = first_update - warmup
    needs = {
        f"the {start_episodes} episodes that the policy of --init_from plays take {start:,}": start,
        f"the warm-up takes {warmup:,}, which tfgail.ReplayFeed.warmup_steps sets": warmup,
        f"a round takes {one_round:,}, which the feed's num_envs and its steps set": one_round,
        f"comparing the result with its start takes {_MIN_EPISODES} episodes": selection,
    }
    rest = max(first_update / (1 - _SELECTION_SHARE), selection) / (1 - _MEASUREMENT_SHARE)
    enough = int(rest) + start + _CHECKING_STEPS + 3 * ANIMATION_STEPS
    return UserError(
        f"A step_budget of {budget:,} leaves no room to train, since "
        f"{max(needs, key=needs.__getitem__)}. A budget of {-(-enough // 100) * 100:,} is enough "
        "to start."
    )


def _selection(
    settings: Settings, task: Task, feed: Feed, steps: int, allowance: int | None
) -> tuple[int, int, int]:
    """Returns the interval and both numbers of episodes, for at most `allowance` episodes."""
    evaluation, settle_steps = settings.evaluation, settings.length.settle_steps
    if not evaluation.evaluations:
        return 0, 0, 0
    interval = max(steps // evaluation.evaluations, 1)
    if not feed.online:
        return interval, 0, 0
    if settle_steps and settings.algorithm.imitation and not evaluation.export_latest:
        interval = max(min(interval, settle_steps // _EVALUATIONS_TO_SETTLE), 1)
    episodes = evaluation.eval_episodes or default_num_episodes(task, interval)
    if allowance is None:
        return interval, episodes, FINAL_ROUNDS * episodes
    # A clone that is fine-tuned stays a candidate beside the best.
    finalists = NUM_CANDIDATES + bool(settings.start.init_from or settings.start.clone)
    again = min(allowance // (3 * finalists), FINAL_ROUNDS * episodes)
    left = allowance - finalists * again
    count = min(steps // interval + 1, left)  # The first is at step 0.
    if count < 2:
        return 0, 0, 0
    return -(-steps // (count - 1)), min(left // count, episodes), again
