"""A user's environment, mask and networks, through the same path as the commands."""

import json
import subprocess
import sys

import gin
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy

from tests import own_tasks
from tests.helpers import ROOT, run_job
from tfgail import UserError
from tfgail.api import prepare_run
from tfgail.data.recording import one_episode
from tfgail.envs.source import EnvSource

pytestmark = pytest.mark.usefixtures("plain_graphs")

GEARS, CORRIDOR = "tests.own_tasks:Gears", "tests.own_tasks:Corridor"
DISPATCH = f"{ROOT}/examples/dispatch.py:load"
MAIN = "import sys; from tfgail.cli.main import main; sys.exit(main())"
QUICK = {"evaluations": 1, "eval_episodes": 2, "final_episodes": 10}


def recorded(command, env, expert, episodes=20):
    command("demos", "record", "d", f"--env={env}", f"--expert={expert}", f"--episodes={episodes}")
    return "d"


def stock_return(path, env):
    """Plays one episode in the user's own environment, with TF-Agents' own loader."""
    policy = SavedModelPyTFEagerPolicy(str(path), env.time_step_spec(), env.action_spec())
    step, total = env.reset(), 0
    while not step.is_last():
        step = env.step(policy.action(step).action)
        total += step.reward
    return total


def signature(path):
    serve = tf.saved_model.load(str(path)).signatures["serving_default"]
    return serve.structured_input_signature, serve.structured_outputs


def test_bc_and_gail_export_one_signature_for_masked_dict_actions(command, tmp_path):
    given = {"demos": recorded(command, GEARS, "tests.own_tasks:shift"), "action_mask": "legal"}
    run_job("bc", "bc", steps=500, **given, **QUICK)
    start = "tfgail.PPOAgent.bc_steps = 500"
    summary = run_job("gail_ppo", "gail", start, env=GEARS, steps=1, **given, **QUICK)
    assert summary["return_mean"] > 9 and summary["env"] == GEARS
    assert signature("bc/policy") == signature("gail/policy")
    for name in ("bc", "gail"):
        assert stock_return(tmp_path / name / "policy", own_tasks.Gears()) > 9


def test_dagger_learns_a_tuple_action_from_a_function(tmp_path):
    given = {"env": own_tasks.tuple_gears, "expert": own_tasks.tuple_shift, "action_mask": "legal"}
    assert run_job("dagger", tmp_path, steps=800, **given, **QUICK)["return_mean"] > 9
    assert stock_return(tmp_path / "policy", own_tasks.tuple_gears()) > 9


@pytest.mark.parametrize(
    ("preset", "bindings"),
    [
        ("gail_dqn", ["tfgail.DQNAgent.bc_steps = 500", "tfgail.DQNAgent.q_network = @QNetwork"]),
        ("gail_stock_dqn", ["tfgail.GAILAgent.bc_steps = 500"]),
        ("gail_stock_ppo", ["tfgail.GAILAgent.bc_steps = 500"]),
    ],
)
def test_no_generator_takes_an_illegal_action(command, preset, bindings):
    """The environment raises on one. Random legal play returns about -100, and the expert -35."""
    demos = recorded(command, DISPATCH, "dispatch:expert")
    given = {"env": DISPATCH, "demos": demos, "action_mask": "online", "steps": 1200}
    summary = run_job(preset, "run", *bindings, **given, **QUICK)
    assert summary["return_mean"] > -50 and summary["train_steps"] > 0


def test_the_example_trains_its_own_network_by_gin(command):
    example = f"--gin_file={ROOT}/examples/dispatch.gin"
    command("demos", "record", "d", example, "--expert=dispatch:expert", "--episodes=20")
    summary = run_job(example.partition("=")[2], "run", demos="d", steps=1, **QUICK)
    assert summary["return_mean"] > 1.3 * summary["expert_return"]


def test_a_broken_mask_is_pointed_out(command, caplog):
    env = EnvSource(DISPATCH).make()
    episode = one_episode(env, lambda _: sys.modules["dispatch"].expert, 0)
    step, server = np.argwhere(episode.observations["online"] == 0)[0]
    episode.actions[step] = server
    arrays = {f"observations/{key}": x for key, x in episode.observations.items()}
    np.savez("d.npz", actions=episode.actions, **arrays)
    prepare_run(["bc"], [], {"demos": "d.npz", "action_mask": "online"})
    finding = "1 of 40 demonstrated actions are forbidden"
    assert finding in caplog.text
    assert finding in command(
        "demos", "inspect", "d.npz", "--action_mask=online", "--env", DISPATCH
    )


def test_an_agent_that_cannot_take_a_mask_is_refused():
    flags = {"env": DISPATCH, "action_mask": "online", "agent": lambda time_step_spec: None}
    with pytest.raises(UserError, match="cannot respect --action_mask"):
        prepare_run(["ppo"], [], flags)


@pytest.mark.parametrize(("preset", "steps"), [("gail_dqn", 1200), ("dagger", 400)])
def test_an_environment_that_can_be_made_once_is_enough(command, monkeypatch, preset, steps):
    given = {"demos": recorded(command, CORRIDOR, "tests.own_tasks:right"), "steps": steps}
    given |= {"expert": own_tasks.right} if preset == "dagger" else {}
    for name, value in {"seats": 1, "made": 0, "closed": 0}.items():
        monkeypatch.setattr(own_tasks.Licensed, name, value)
    start = "tfgail.DQNAgent.bc_steps = 100"
    summary = run_job(preset, "run", start, env=own_tasks.Licensed, **given, **QUICK)
    assert (summary["episodes"], summary["success_rate"]) == (10, 1)
    assert summary["env_steps"] >= steps
    assert (own_tasks.Licensed.made, own_tasks.Licensed.closed) == (1, 1)


def test_another_process_makes_the_environment_that_gin_configured(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gin, gymnasium\n"
        "@gin.configurable\n"
        "def load(limit=500):\n"
        "    return gymnasium.make('CartPole-v1', max_episode_steps=limit)\n"
    )
    (tmp_path / "mine.gin").write_text(
        "include 'ppo.gin'\n"
        "tfgail.train.env = @short/mine.load\n"
        "tfgail.train.env_wrappers = [@gymnasium.wrappers.ClipReward]\n"
        "LIMIT = 6\n"
        "short/mine.load.limit = %LIMIT\n"
        "ClipReward.max_reward = 0.5\n"
    )
    assert run_job("mine.gin", "run", steps=1, **QUICK)["return_mean"] == 3
    arguments = ["eval", tmp_path / "run", "--json", "--episodes=2", "--video", tmp_path / "v.gif"]
    said = subprocess.check_output([sys.executable, "-c", MAIN, *arguments], cwd=ROOT)
    assert json.loads(said)["return_mean"] == 3 and (tmp_path / "v.gif").exists()


def test_an_id_whose_module_uses_gin_trains_and_is_found_again(command, tmp_path):
    (tmp_path / "registers.py").write_text(
        "import gin, gymnasium\n"
        "@gin.configurable\n"
        "def short(limit=500):\n"
        "    return gymnasium.make('CartPole-v1', max_episode_steps=limit)\n"
        "gymnasium.register('Short-v0', short)\n"
    )
    flags = ["--gin_file=ppo", "--steps=1", "--root_dir=run", "--gin_param=short.limit = 5"]
    command("train", *flags, "--env=registers:Short-v0", "--gin_param=train.animation = False")
    gin.clear_config()
    assert "Return: 5.000" in command("eval", "run", "--episodes=2")


def test_short_names_stay_tf_agents_own(caplog):
    bindings = [
        "PPOAgent.num_epochs = 3",
        "ReinforceAgent.gamma = 0.5",
        "GAILAgent.reward = 'logit'",
    ]
    prepare_run(["gail_ppo"], bindings, {})
    assert gin.query_parameter("ppo_agent.PPOAgent.num_epochs") == 3
    assert gin.query_parameter("reinforce_agent.ReinforceAgent.gamma") == 0.5
    assert gin.query_parameter("tfgail.GAILAgent.reward") == "logit"
    assert "num_epochs" not in gin.get_bindings("tfgail.PPOAgent")
    assert "This run uses tfgail.PPOAgent, so the settings of tf_agents" in caplog.text


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", GEARS])
def test_stock_networks_need_only_their_names(env):
    bindings = [
        "tfgail.PPOAgent.actor_network = @ActorDistributionNetwork",
        "tfgail.PPOAgent.value_network = @ValueNetwork",
        "ActorDistributionNetwork.fc_layer_params = (7,)",
    ]
    agent = prepare_run(["ppo"], bindings, {"env": env}).components.agent
    assert any(variable.shape[-1:] == [7] for variable in agent.policy.variables())
