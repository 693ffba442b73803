"""A frozen clone is improved by a residual, through the same path as the command."""

import shutil

import gymnasium
import numpy as np
import pytest

import tfgail
from tests import cue_task, helpers
from tests.helpers import run_job
from tfgail import Demonstrations, Episode, UserError
from tfgail.data.recording import one_episode

SMALL = ("tfgail.FlowAgent.total_steps = 300", "tfgail.FlowAgent.width = 32")
CHUNKS = ("tfgail.FlowAgent.chunk_size = 4", "tfgail.FineTuningAgent.residual_limit = 4.0")
QUICK = {"evaluations": 2, "eval_episodes": 8, "final_episodes": 8, "animation": False}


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


def recordings(goal):
    with gymnasium.make("Slider-v0") as env:
        expert = lambda _: lambda x: (x + goal) / 2  # noqa: E731
        return Demonstrations(one_episode(env, expert, seed) for seed in range(20))


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A chunked policy that goes to 0.2, and so loses 0.3 a step."""
    root = tmp_path_factory.mktemp("clone")
    tfgail.train("flow.gin", [*SMALL, CHUNKS[0]], demos=recordings(0.2), root_dir=root)
    return root


def settled(run):
    """Returns where the export takes the slider from -1."""
    policy, env = tfgail.load_run(run).policy, tfgail.load_environment("Slider-v0")
    time_step = env.reset()
    for _ in range(19):
        time_step = env.step(policy.action(time_step).action)
    return time_step.observation.item()


@pytest.mark.parametrize(("preset", "steps"), [("ppo", 40_000), ("sac", 6000)])
def test_a_reinforcement_preset_improves_a_clone_on_the_reward(tmp_path, clone, preset, steps):
    summary = run_job(
        preset, tmp_path, CHUNKS[1], env="Slider-v0", init_from=str(clone), steps=steps, **QUICK
    )
    assert abs(settled(clone) - 0.2) < 0.1 and abs(settled(tmp_path) - 0.5) < 0.1
    assert summary["selected_step"] > 0


def test_gail_moves_a_clone_to_the_demonstrations_and_outlives_its_source(tmp_path, clone):
    source = shutil.copytree(clone, tmp_path / "source")
    demos, root = helpers.save_npz(tmp_path / "d.npz", recordings(-0.2)), tmp_path / "run"
    flags = {"env": "Slider-v0", "demos": demos, "init_from": str(source), **QUICK}
    run_job("gail_flow", root, CHUNKS[1], steps=1, **flags)
    shutil.rmtree(source)
    run_job("gail_flow", root, CHUNKS[1], steps=100_000, **flags)
    assert abs(settled(root) + 0.2) < 0.1
    assert isinstance(tfgail.load_run(root).agent.generator, tfgail.FineTuningAgent)


def test_the_clone_is_exported_if_training_only_harms_it(tmp_path):
    harmful = ("tfgail.PPOAgent.learning_rate = 0.3", "tfgail.PPOAgent.warmup_rounds = 0")
    demos = helpers.save_npz(tmp_path / "d.npz", recordings(0.2))
    flags = QUICK | {"env": "Slider-v0", "demos": demos, "evaluations": 4, "steps": 32_000}
    summary = run_job("gail_flow", tmp_path / "run", *SMALL, *CHUNKS, *harmful, **flags)
    assert summary["selected_step"] == 0 and abs(settled(tmp_path / "run") - 0.2) < 0.1
    assert isinstance(tfgail.load_run(tmp_path / "run").agent.generator, tfgail.FineTuningAgent)


def test_a_transformers_wrong_choices_are_corrected_within_the_mask(tmp_path):
    shown = cue_task.demonstrations("discrete", masked=True).episodes
    first_legal = (Episode(e.observations, e.observations["legal"][:-1].argmax(1)) for e in shown)
    demos = Demonstrations(first_legal)
    flags = {"env": cue_task.env_id("discrete", masked=True), "action_mask": "legal", **QUICK}
    run_job("sequence", tmp_path / "clone", demos=demos, steps=200, **flags)
    summary = run_job(
        "ppo", tmp_path / "run", init_from=str(tmp_path / "clone"), steps=40_000, **flags
    )
    assert summary["history"][0]["return"] < 7 and summary["return_mean"] > 8.5


def test_fine_tuning_can_be_switched_off_and_is_refused_where_it_cannot_apply(tmp_path, clone):
    flags = {"env": "Slider-v0", "steps": 1, "evaluations": 0, "final_episodes": 0}
    run_job("ppo", tmp_path / "off", init_from=str(clone), fine_tune=False, **flags)
    assert isinstance(tfgail.load_run(tmp_path / "off").agent, tfgail.PPOAgent)
    with pytest.raises(UserError, match="give --init_from"):
        run_job("ppo", tmp_path / "none", fine_tune=True, **flags)
    with pytest.raises(UserError, match="adversarial or a reinforcement"):
        run_job("bc", tmp_path / "bc", init_from=str(clone), fine_tune=True)
