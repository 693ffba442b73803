"""What a run assumes about its task, and what it keeps from its folder and its source."""

import json

import numpy as np
import pytest
from tf_agents.specs import ArraySpec, BoundedArraySpec

from tests import cue_task
from tests.helpers import run_job
from tfgail import Demonstrations, Episode, UserError
from tfgail.api import parse, prepare_run
from tfgail.assembly.agent_factory import bound_arguments
from tfgail.assembly.defaults import with_pairing_defaults
from tfgail.data.builtin import builtin_demonstrations
from tfgail.envs.action_mask import evident_mask, possible_masks

MASKED = cue_task.env_id("discrete", masked=True)


def mask_of(root, preset="bc", **flags):
    run = prepare_run([preset], [], {"root_dir": str(root), **flags})
    splitter = run.components.agent.policy.observation_and_action_constraint_splitter
    assert bool(splitter) == bool(run.components.task.action_mask)
    return run.components.task.action_mask


def test_an_evident_mask_is_enforced_unless_that_is_turned_off(tmp_path, caplog):
    demos = cue_task.demonstrations("discrete", masked=True)
    assert mask_of(tmp_path, demos=demos) == mask_of(tmp_path, "dqn", env=MASKED) == "legal"
    assert "--action_mask none" in caplog.text
    assert mask_of(tmp_path, demos=demos, action_mask="none") is None


def test_a_named_mask_is_kept_by_init_from(tmp_path):
    shown = cue_task.demonstrations("discrete", masked=True).episodes
    demos = Demonstrations(
        Episode({"cue": e.observations["cue"], "lit": e.observations["legal"]}, e.actions)
        for e in shown
    )
    run_job("bc", tmp_path / "first", demos=demos, action_mask="lit", steps=1, evaluations=0)
    assert mask_of(tmp_path / "second", demos=demos) is None
    assert mask_of(tmp_path / "second", demos=demos, init_from=str(tmp_path / "first")) == "lit"


@pytest.mark.parametrize(
    ("key", "values", "obeyed", "is_evident"),
    [
        ("action_mask", (0, 1), None, True),
        ("action_mask", (0, 1), False, False),
        ("action_mask", (0, 0.5), True, False),
        ("invalid_actions", (0, 1), None, False),
        ("sensor_valid", (0, 1), None, False),
        ("sensor_valid", (0, 1), False, False),
        ("sensor_valid", (1, 1), True, False),
        ("doors_available", (0, 1), True, True),
    ],
)
def test_what_counts_as_evident(key, values, obeyed, is_evident):
    action_spec, chosen = BoundedArraySpec((), np.int64, 5, 7), np.arange(90) % 3
    observations = {key: np.array(values)[np.eye(3, dtype=int)[chosen]]}
    actions = None if obeyed is None else 5 + (chosen if obeyed else chosen * 0)
    keys = possible_masks({key: ArraySpec((3,), np.float32)}, action_spec)
    assert evident_mask(keys, action_spec, observations, actions) == (key if is_evident else None)


@pytest.mark.parametrize(
    ("preset", "given"),
    [
        ("gail_ppo", {"demos": builtin_demonstrations("CartPole-v1")}),
        ("dagger", {"expert": lambda _: 0}),
    ],
)
def test_the_built_in_task_is_not_guessed(tmp_path, preset, given):
    with pytest.raises(UserError, match=f"--{next(iter(given))} does not say which.*--env"):
        prepare_run([preset], [], given | {"root_dir": str(tmp_path)})


def test_a_resumed_run_keeps_the_task_and_the_mask_that_it_recorded(tmp_path):
    settings = {"env": MASKED, "train.action_mask": "None"}
    record = {"format_version": 2, "command": None, "held_out_split": "by_episode"}
    (tmp_path / "run.json").write_text(json.dumps(record | {"settings": settings}))
    (tmp_path / "summary.json").touch()
    demos = cue_task.demonstrations("discrete", masked=True)
    assert mask_of(tmp_path, "gail_ppo", demos=demos, default_env=MASKED) is None


def test_ppo_trains_its_critic_first_after_a_warm_start_and_sac_explores_under_airl():
    def bound(presets, *bindings, starts_warm=False):
        settings = parse([presets], bindings, {}).settings
        paired = with_pairing_defaults(settings, starts_warm=starts_warm)
        return bound_arguments(paired.algorithm.learner)

    assert bound("ppo", starts_warm=True)["warmup_rounds"] == 5
    assert "warmup_rounds" not in bound("ppo")
    assert bound("ppo", "tfgail.PPOAgent.warmup_rounds = 0", starts_warm=True)["warmup_rounds"] == 0
    assert bound("airl", "tfgail.train.generator = @tfgail.SACAgent")["initial_temperature"] == 0.3
