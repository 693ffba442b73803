"""The figures that a policy's own are compared with: a trivial policy's, and the demonstrator's."""

from typing import Any

import numpy as np

from tfgail.core.demonstrations import Demonstrations, column
from tfgail.core.episode import duration, leaves

# The recordings show a task that ends if at least this fraction of them terminate.
_MOSTLY = 0.9


def trivial_scores(training: Demonstrations, held_out: Demonstrations) -> dict[str, float]:
    """Returns the held-out scores of a policy that ignores the observation.

    The error is that of the mean or the commonest action. If all of the action is discrete, the
    loss is that of drawing each choice as often as it was recorded.
    """
    errors, losses = [], []
    for index in range(len(leaves(training.episodes[0].actions))):
        arrays = (column(side, "actions", index) for side in (training, held_out))
        for seen, new in zip(*(x.reshape(len(x), -1).T for x in arrays), strict=True):
            if seen.dtype.kind == "f":
                errors.append(np.square(new - seen.mean(dtype=np.float64)).mean())
                continue
            values, classes = np.unique(np.concatenate([seen, new]), return_inverse=True)
            counts = np.bincount(classes[: len(seen)], minlength=len(values)) + 1
            errors.append(np.mean(new != values[counts.argmax()]))
            losses.append(-np.log(counts / counts.sum())[classes[len(seen) :]].mean())
    scores = {"trivial_error": float(np.mean(errors))}
    return scores | ({"trivial_loss": float(np.sum(losses))} if len(losses) == len(errors) else {})


def beside_the_recordings(
    recorded: Demonstrations, played: Demonstrations, horizon: int
) -> dict[str, Any]:
    """Returns the summary's entries that make the played and the recorded episodes comparable."""
    found: dict[str, Any] = {"horizon": horizon}
    longer = [x for x in recorded.episodes if duration(x) > horizon and x.rewards is not None]
    if 2 * len(longer) > len(recorded) and all(x.stride == 1 for x in longer):
        returns = [x.rewards[:horizon].sum() for x in recorded.episodes if x.rewards is not None]
        found["expert_return_in_time"] = float(np.mean(returns))
    if np.mean([x.terminated for x in recorded.episodes]) >= _MOSTLY:
        # A demonstrator that tries to last ends too, but a policy that lasts longer is no worse.
        expert = recorded.return_mean
        unfinished = [
            not x.terminated and (expert is None or np.sum(x.rewards) < expert)  # type: ignore[arg-type]
            for x in played.episodes
        ]
        found["unfinished_fraction"] = float(np.mean(unfinished))
    return found
