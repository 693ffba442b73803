"""Every preset learns, through the same path as the command."""

import pytest

from tests import cue_task, helpers
from tests.helpers import ROOT, run_job
from tfgail import UserError
from tfgail.data.builtin import builtin_demonstrations

QUICK = tuple(
    f"tfgail.train.{x}" for x in ("final_episodes = 20", "evaluations = 4", "eval_episodes = 16")
)
RECALL = "benchmarks.tasks.recall:Recall-v0"

# Random play scores about 20 on CartPole and -1200 on Pendulum. Reverb's samplers take no seed, so
# the margins are wide.
CASES = [
    ("dqn", 15_000, 150, ["tfgail.ReplayFeed.prioritized = True"]),
    ("a2c", 30_000, 200, []),
    ("reinforce", 25_000, 200, []),
    ("ddpg", 16_000, -400, []),
    ("sac", 16_000, -400, []),
    ("dagger", 3000, 475, []),
    ("gail_dqn", 2000, 475, []),
    ("gail_a2c", 2000, 475, []),
    ("gail_reinforce", 2000, 475, []),
    ("gail_ddpg", 1200, -400, []),
    ("gail_sac", 1200, -400, []),
    ("airl", 4000, 475, []),
]
# With no BC start, on a task that takes seconds. Tracing each of TF-Agents' epochs takes long.
FROM_SCRATCH = [
    ("gail_ppo", "discrete", 16_000, []),
    ("gail_a2c", "discrete", 24_000, []),
    ("gail_reinforce", "discrete", 24_000, []),
    ("gail_dqn", "discrete", 8000, []),
    ("gail_ddpg", "continuous", 10_000, []),
    ("gail_sac", "continuous", 6000, []),
    ("gail_stock_dqn", "discrete", 8000, []),
    (
        "gail_stock_ppo",
        "discrete",
        16_000,
        [
            "PPOClipAgent.num_epochs = 2",
            "tfgail.GAILAgent.discriminator_updates = 8",
            "tf.keras.optimizers.Adam.learning_rate = 5e-3",
            "tfgail.RolloutFeed.rollout_steps = 16",
        ],
    ),
    ("airl", "discrete", 16_000, []),
]


def test_no_preset_goes_untested():
    elsewhere = {"bc", "ppo", "from_scratch", "state_only"}
    elsewhere |= {"rt1", "rt1_paper", "sequence", "flow", "gail_flow", "fine_tune"}
    assert {case[0] for case in CASES + FROM_SCRATCH} | elsewhere == {
        p.stem for p in ROOT.glob("gin_configs/*.gin")
    }


@pytest.mark.parametrize(("preset", "steps", "good", "bindings"), CASES, ids=[c[0] for c in CASES])
def test_a_preset_learns_its_built_in_task(tmp_path, preset, steps, good, bindings):
    clones = preset.startswith(("gail", "airl"))
    judged = {"evaluations": 1} if clones else {}
    summary = run_job(preset, tmp_path, *QUICK, *bindings, steps=steps, **judged)
    assert summary["return_mean"] > good and summary["train_steps"] > 0
    assert (tmp_path / "reward" / "saved_model.pb").exists() == (preset == "airl")


@pytest.mark.parametrize(
    ("preset", "actions", "steps", "bindings"), FROM_SCRATCH, ids=[c[0] for c in FROM_SCRATCH]
)
def test_the_learned_reward_alone_teaches_each_generator(
    tmp_path, preset, actions, steps, bindings
):
    """There is no BC start and no selection, so a reward of the wrong sign fails this."""
    demos = helpers.save_npz(tmp_path / "d.npz", cue_task.demonstrations(actions))
    flags = {"env": cue_task.env_id(actions), "evaluations": 0, "final_episodes": 10}
    summary = run_job(
        f"{preset} from_scratch", tmp_path / "run", *bindings, demos=demos, steps=steps, **flags
    )
    assert summary["return_mean"] > 7.5


def test_state_only_learns_from_a_file_with_useless_actions(tmp_path):
    demonstrations = builtin_demonstrations("CartPole-v1")
    for episode in demonstrations.episodes:
        episode.actions[:] = 77
    demos = helpers.save_npz(tmp_path / "d.npz", demonstrations)
    flags = {"env": "CartPole-v1", "steps": 60_000}
    summary = run_job("gail_ppo state_only", tmp_path, *QUICK, demos=demos, **flags)
    assert summary["return_mean"] > 400 and summary["selected_step"] > 0


@pytest.mark.parametrize(
    ("preset", "agent", "steps"), [("ppo", "PPO", 30_000), ("reinforce", "Reinforce", 10_000)]
)
def test_memory_solves_a_task_that_needs_it(tmp_path, preset, agent, steps):
    summary = run_job(
        preset, tmp_path, f"tfgail.{agent}Agent.memory_size = 16", env=RECALL, steps=steps
    )
    assert summary["return_mean"] == 1


def test_a_run_teaches_and_starts_others(tmp_path, caplog):
    teacher = str(tmp_path / "bc")
    run_job("bc", teacher, env="Pendulum-v1", steps=2000, final_episodes=0)
    observations = builtin_demonstrations("Pendulum-v1").episodes[0].observations
    wanted = helpers.served(teacher, observations)

    frozen = ("tfgail.PPOAgent.warmup_rounds = 9", "tfgail.train.evaluations = 0")
    run_job(
        "ppo",
        tmp_path / "ppo",
        *frozen,
        env="Pendulum-v1",
        init_from=teacher,
        steps=1,
        final_episodes=0,
    )
    assert abs(helpers.served(tmp_path / "ppo", observations) - wanted).max() < 1e-5
    assert "cloned" not in caplog.text

    summary = run_job("sac", tmp_path / "sac", *QUICK, init_from=teacher, steps=1)
    assert summary["history"][0]["return"] > -350 and "cloned" in caplog.text

    summary = run_job(
        "dagger", tmp_path / "dagger", *QUICK, env="Pendulum-v1", expert=teacher, steps=4000
    )
    assert summary["return_mean"] > summary["expert_return"] - 50
    with pytest.raises(UserError, match=r"does not fit.*\(3,\).*\(4,\)"):
        run_job("dagger", tmp_path / "other", expert=teacher)
