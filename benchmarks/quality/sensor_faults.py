"""How often a faulty sensor raises the alarm within 5 steps, in recordings that it never saw.

    python -m benchmarks.quality.sensor_faults

Each cell is for a policy with memory, then for one without. Half of the faults begin with the
episode, and half at a random step. The sensor is the largest array of numbers, or the camera. A
single number is drawn at random, so it may well be one that is at rest, or is 0 in any unit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tree

import tfgail
from benchmarks import harness
from benchmarks.suite.tasks import TASKS
from benchmarks.tasks import people

ROWS = ("push_t", "pick_and_place", "pen", "push_t_pixels")
_STEPS, _LATEST_START, _CASES = 5, 20, 100
# Each maps a sensor's steps, [steps, numbers], and two of its numbers' indices to faulty steps.
_Fault = Callable[[np.ndarray, int, int], Any]
_NUMBER_FAULTS: dict[str, _Fault] = {
    "no fault": lambda x, i, j: x,
    "1,000 times larger": lambda x, i, j: 1000 * x,
    "57 times smaller": lambda x, i, j: x / 57.3,
    "stuck": lambda x, i, j: x[:1],
    "in reverse order": lambda x, i, j: x[:, ::-1],
    "one number 1,000 times larger": lambda x, i, j: np.where(_only(x, i), 1000 * x, x),
    "one number stuck": lambda x, i, j: np.where(_only(x, i), x[:1], x),
    "two numbers swapped": lambda x, i, j: np.where(
        _only(x, i), x[:, [j]], np.where(_only(x, j), x[:, [i]], x)
    ),
}
_CAMERA_FAULTS: dict[str, _Fault] = {
    "no fault": lambda x, i, j: x,
    "stuck": lambda x, i, j: x[:1],
    "black": lambda x, i, j: 0,
    "red and blue swapped": lambda x, i, j: x[..., ::-1],
}


def _only(steps: np.ndarray, index: int) -> np.ndarray:
    return np.arange(steps.shape[1]) == index


def measure(trial: harness.Trial, options: harness.Options) -> harness.Figures:
    import tensorflow as tf

    from tfgail.data.cleaning.stage import clean
    from tfgail.data.infer import infer_specs
    from tfgail.data.split import held_out_split
    from tfgail.export.alarm import fit_alarm

    has_camera = trial.row.endswith("pixels")
    loaded: tfgail.Demonstrations = (
        people.push_t_recordings(options.data, "pixels")
        if has_camera
        else TASKS[trial.row].load(options.data)
    )
    fitted, held_out = held_out_split(clean(loaded).demonstrations, 0.25)
    alarm, random = fit_alarm(fitted, *infer_specs(fitted)), np.random.default_rng(trial.seed)
    assert alarm and held_out
    length, step = _LATEST_START + _STEPS, tf.function(alarm.step, autograph=False)
    episodes = [
        [
            [np.asarray(x[:length]) for x in tree.flatten(nest)]
            for nest in (e.observations, e.actions)
        ]
        for e in held_out.episodes
        if len(e) >= length
    ]
    sensor, figures = np.argmax([x.size for x in episodes[0][0]]), {}
    for name, fault in (_CAMERA_FAULTS if has_camera else _NUMBER_FAULTS).items():
        starts = random.integers(1, _LATEST_START, _CASES) * (np.arange(_CASES) % 2)
        cases = [episodes[index] for index in random.integers(len(episodes), size=_CASES)]
        seen, acted = tree.map_structure(lambda *x: np.stack(x, 1), *cases)
        for case, start in enumerate(starts):
            steps = seen[sensor][start:, case]
            steps[:] = np.copy(fault(steps, *random.choice(steps.shape[1], 2, replace=False)))
        state, found = tf.zeros([_CASES, *alarm.state_spec.shape]), np.zeros((2, _CASES), bool)
        for time in range(length):
            now = [tf.constant(x[time]) for x in seen]
            novelty, state = step(now, [x[time] for x in acted], state)
            is_due = (starts <= time) & (time < starts + _STEPS)
            found |= is_due & (np.array([novelty, alarm.novelty(now)]) > 1)
        figures[name] = "{:.0%}, {:.0%}".format(*found.mean(1))
    return figures


if __name__ == "__main__":
    options = harness.parser(__doc__, ROWS, seeds=[0]).parse_args()
    record = harness.complete(measure, harness.trials(options), options)
    lines = (
        [name, *(harness.by_seed(record.of(row), name) for row in options.rows)]
        for name in _NUMBER_FAULTS | _CAMERA_FAULTS
    )
    print(harness.table(["The sensor is", *options.rows], lines))
