"""A frozen clone is fine-tuned through the same path as the command."""

import shutil

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.trajectories import time_step as ts

import tfgail
from tests import cue_task, reach_task
from tests.helpers import run_job
from tfgail import Demonstrations, Episode, UserError
from tfgail.api import prepare_run
from tfgail.data.builtin import record
from tfgail.storage import names

pytestmark = pytest.mark.usefixtures("plain_graphs")

QUICK = {"evaluations": 1, "eval_episodes": 16, "final_episodes": 16}


class Slider(gymnasium.Env):
    """The position follows the action, and the best place to be is 0.5."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._position = np.float32(self.np_random.uniform(-1, 1, 1))
        return self._position, {}

    def step(self, action):
        self._position = (self._position + np.float32(action)) / 2
        return self._position, -abs(self._position.item() - 0.5), False, False, {}


gymnasium.register("Slider-v0", Slider, max_episode_steps=20)


def test_the_clone_is_exported_if_training_only_harms_it(tmp_path):
    settings = ["total_steps = 400", "width = 32", "integration_steps = 2", "chunk_size = 4"]
    settings = [f"tfgail.FlowAgent.{x}" for x in settings]
    settings += ["tfgail.SACAgent.learning_rate = 30.0", "tfgail.ReplayFeed.warmup_steps = 0"]
    settings += ["tfgail.ReplayFeed.updates = 32"]
    settings += ["tfgail.FineTuningAgent.residual_limit = 12.0"]
    flags = {"env": "Slider-v0", "demos": record("Slider-v0", lambda x: (x + 0.5) / 2, 20)}
    summary = run_job("gail_flow", tmp_path, *settings, steps=2000, **QUICK, **flags)
    first, last = (entry["return"] for entry in summary["history"])
    assert summary["selected_step"] == 0 and min(first, summary["return_mean"]) > -3.5 > last
    assert isinstance(tfgail.load_run(tmp_path).agent.generator, tfgail.FineTuningAgent)


def test_the_tasks_reward_takes_a_clone_past_its_demonstrations(tmp_path):
    flags = {"env": "Slider-v0", "final_episodes": 16}
    shown = record("Slider-v0", lambda x: np.clip(0.1 - x, -1, 1), 20)
    cloned = run_job("bc", tmp_path / "clone", demos=shown, steps=500, **flags)
    settings = "tfgail.ReplayFeed.warmup_steps = 2000", "tfgail.FineTuningAgent.residual_limit = 4"
    flags |= {"init_from": str(tmp_path / "clone"), "steps": 10_000}
    tuned = run_job("fine_tune", tmp_path / "run", *settings, **flags)
    assert cloned["return_mean"] < -8 and tuned["return_mean"] > -6


def test_a_transformer_is_corrected_within_the_mask_and_its_run_may_go(command, tmp_path):
    shown = cue_task.demonstrations("discrete", masked=True).episodes
    first_legal = (Episode(e.observations, e.observations["legal"][:-1].argmax(1)) for e in shown)
    flags = {"env": cue_task.env_id("discrete", masked=True), "action_mask": "legal"}
    clone, run = tmp_path / "clone", tmp_path / "run"
    small = "tfgail.RoboticsTransformer.layers = 1"
    unmeasured = {"evaluations": 0, "final_episodes": 0, **flags}
    run_job("sequence", clone, small, demos=Demonstrations(first_legal), steps=100, **unmeasured)

    off = {"init_from": str(clone), "fine_tune": False, "root_dir": str(run), **flags}
    assert isinstance(prepare_run(["ppo"], [], off).components.agent, tfgail.PPOAgent)

    rounds = "tfgail.RolloutFeed.num_envs = 64", "tfgail.RolloutFeed.rollout_steps = 16"
    summary = run_job("ppo", run, *rounds, init_from=str(clone), steps=20_000, **QUICK, **flags)
    assert summary["history"][0]["return"] < 7 and summary["return_mean"] > 8.5

    shutil.rmtree(clone)
    policy = tfgail.load_run(run).agent.policy
    seen = {"cue": np.float32([[0.8, -0.8, 0]] * 2), "legal": np.int8([[1, 1, 0], [0, 1, 1]])}
    first = ts.restart(tf.nest.map_structure(tf.constant, seen), 2)
    step = policy.action(first, policy.get_initial_state(2))
    assert step.action.numpy().tolist() == [0, 2]
    command("export", run, "--format", "onnx", "--output", tmp_path / "policy.onnx")
    assert (tmp_path / "policy.onnx").stat().st_size


def test_a_reward_that_pays_for_stopping_short_does_not_replace_the_start(tmp_path):
    flags = {"env": reach_task.load, "final_episodes": 0}
    demos = reach_task.walks(9, terminated=True)
    run_job("bc", tmp_path / "clone", demos=demos, steps=200, evaluations=0, **flags)
    flags |= {"init_from": str(tmp_path / "clone"), "root_dir": str(tmp_path / "run"), "steps": 1}
    flags["learn_from"] = "reward"
    run = prepare_run(["fine_tune"], ["tfgail.ReplayFeed.warmup_steps = 0"], flags)
    variables = names.policy_variables(run.components.agent)

    def slow_down(*_):
        """Stands in for training: a residual of the greatest size, which always points back."""
        variables[next(x for x in variables if x.endswith("strength"))].assign(1.0)
        variables[next(x for x in variables if x.endswith("change"))].assign([1.7])
        for name, variable in variables.items():
            if variable.trainable and "clone" not in name:
                variable.assign(-tf.ones_like(variable) * (variable.shape.rank == 1))
        run._state.steps = 1

    run._loop = slow_down
    summary = run.execute()
    first, last = summary["history"]
    assert last["return"] > first["return"] and last["success"] < first["success"] == 1
    assert summary["selected_step"] == 0


def test_fine_tuning_is_refused_where_it_cannot_apply(tmp_path):
    with pytest.raises(UserError, match="give --init_from"):
        run_job("ppo", tmp_path, fine_tune=True)
    with pytest.raises(UserError, match="adversarial or a reinforcement"):
        run_job("bc", tmp_path, "tfgail.train.clone = @tfgail.FlowAgent")
    with pytest.raises(UserError, match="one discrete"):
        run_job("gail_dqn", tmp_path, "tfgail.train.clone = @tfgail.BCAgent")
