import numpy as np

from tfgail import Demonstrations, Episode
from tfgail.data.cleaning.action_kinds import Kind, action_kinds
from tfgail.data.cleaning.signals import table_of


def test_targets_changes_and_velocities_are_told_apart_though_a_velocity_is_observed():
    random = np.random.default_rng(0)
    target = random.normal(size=300).cumsum()
    change, velocity, unused = random.normal(size=(3, 300))
    states = np.stack([target, change.cumsum(), 0.02 * velocity.cumsum(), velocity], 1)
    actions = np.stack([target, change, velocity, unused], 1)
    recorded = Demonstrations([Episode(np.vstack([np.zeros(4), states]), actions)])
    tables = [table_of(recorded, field) for field in ("observations", "actions")]
    assert action_kinds(*tables) == [Kind.TARGET, Kind.CHANGE, Kind.VELOCITY, Kind.OTHER]
    assert table_of(recorded, "actions") is tables[1]
