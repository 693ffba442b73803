"""The stored run folders: how each was trained, and how its behaviour is measured.

A release and the present code both run this module, so it uses only the command line. All paths are
relative to the folder of stored files. `command` runs `tfgail` with the given arguments.
"""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

LAYERS = (12, 12)


class Run(NamedTuple):
    """`more_steps` extends the run by one round, or offline by a few updates."""

    presets: str
    task: str
    steps: int
    more_steps: int
    settings: dict
    interrupt_after: int | None = None
    flags: tuple = ()


def _of(name, **settings):
    return {f"{name}.{key}": value for key, value in settings.items()}


def _on_policy(name, **settings):
    return _of(name, actor_layers=LAYERS, value_layers=LAYERS, **settings)


def _actor_critic(name, **settings):
    return _of(name, actor_layers=LAYERS, critic_layers=LAYERS, bc_steps=200, **settings)


def _bc(**settings):
    return _of("BCAgent", actor_layers=LAYERS, learning_rate=0.01, **settings)


def _transformer(**settings):
    sizes = _of("RoboticsTransformer", width=16, layers=1, heads=2, hidden=16, bins=16, **settings)
    return sizes | _of("SequenceAgent", time_sequence_length=3, learning_rate=0.02) | _OFFLINE


_DISCRIMINATOR = {"discriminator_layers": LAYERS, "discriminator_batch_size": 32}
_GAIL = _of("GAILAgent", **_DISCRIMINATOR)
_ROLLOUT = _of("RolloutFeed", num_envs=4, rollout_steps=16)
_REPLAY = _of("ReplayFeed", num_envs=4, updates=8, batch_size=16, capacity=2048, warmup_steps=64)
_OFFLINE = _of("DemonstrationFeed", batch_size=16)
_PPO = _on_policy("PPOAgent", bc_steps=200, warmup_rounds=1) | _ROLLOUT
_TD3 = _actor_critic("DDPGAgent", twin_critics=True, policy_delay=2, target_noise=0.2)
_NORMALIZED = _of("GAILAgent", normalize_rewards=True, spectral_normalization=True)

FIRST_RUNS = {
    "bc": Run("bc", "reach", 200, 5, _bc() | _OFFLINE),
    "bc_mixture": Run("bc", "reach", 200, 5, _bc(mixture_components=3) | _OFFLINE),
    "bc_memory": Run("bc", "reach", 200, 5, _bc(memory_size=12, sequence_length=4) | _OFFLINE),
    "bc_dict": Run("bc", "nested", 200, 5, _bc() | _OFFLINE),
    "bc_images": Run("bc", "picture", 100, 3, _bc() | _OFFLINE),
    "dagger": Run(
        "dagger",
        "grid",
        512,
        64,
        _bc() | _of("DAggerFeed", rollout_steps=16, updates=20, batch_size=16, capacity=2048),
    ),
    "sequence": Run("sequence", "reach", 200, 3, _transformer(state_noise=0.0, chunk_size=2)),
    "rt1": Run(
        "rt1", "signs", 200, 3, _transformer(image_channels=8, image_blocks=1, image_tokens=2)
    ),
    "state_only": Run("gail_ppo state_only", "reach", 512, 64, _PPO | _GAIL),
    "gail_ppo": Run("gail_ppo", "reach", 4096, 64, _PPO | _GAIL, interrupt_after=1500),
    "recurrent_ppo": Run(
        "ppo",
        "reach",
        512,
        64,
        _on_policy("PPOAgent", memory_size=12, sequence_length=4) | _ROLLOUT,
    ),
    "gail_a2c": Run(
        "gail_a2c",
        "grid",
        512,
        64,
        _on_policy("A2CAgent", bc_steps=200) | _ROLLOUT | _GAIL | _NORMALIZED,
    ),
    "reinforce": Run("reinforce", "grid", 1000, 1, _on_policy("ReinforceAgent")),
    "gail_dqn": Run(
        "gail_dqn",
        "grid",
        512,
        64,
        _of("DQNAgent", q_layers=LAYERS, bc_steps=200)
        | _REPLAY
        | _GAIL
        | {"ReplayFeed.prioritized": True},
    ),
    "gail_td3": Run("gail_ddpg", "reach", 512, 64, _TD3 | _REPLAY | _GAIL),
    "gail_sac": Run(
        "gail_sac",
        "reach",
        4096,
        64,
        _actor_critic("SACAgent") | _REPLAY | _GAIL,
        interrupt_after=1500,
    ),
    "airl": Run("airl", "reach", 512, 64, _PPO | _of("AIRLAgent", **_DISCRIMINATOR)),
}

_FLOW = _of("FlowAgent", width=16, blocks=1, integration_steps=2, chunk_size=4)
_RESIDUAL = _of("SACAgent", actor_layers=LAYERS, critic_layers=LAYERS) | _REPLAY
_OWN_NETWORK = (
    "--gin_param=tfgail.BCAgent.actor_network = @pinned_networks.TwoLayers",
    "--gin_param=pinned_networks.TwoLayers.width = 12",
    "--gin_param=tfgail.train.env_kwargs = {'max_episode_steps': 11}",
)
# What the second release added, and the first's main presets with the defaults that it gave them.
SECOND_RUNS = {
    "flow": Run("flow", "reach", 200, 3, _FLOW | _OFFLINE),
    "flow_images": Run("flow", "picture", 30, 3, _FLOW | _OFFLINE),
    "gail_flow": Run(
        "gail_flow", "reach", 512, 64, _FLOW | _RESIDUAL | _GAIL | {"FlowAgent.total_steps": 200}
    ),
    "fine_tune": Run("fine_tune", "reach", 512, 64, _RESIDUAL, flags=("--init_from=runs/flow",)),
    "masked": Run("gail_ppo", "legal", 512, 64, _PPO | _GAIL, flags=("--action_mask=legal",)),
    "unnamed_mask": Run("bc", "legal", 200, 5, _bc() | _OFFLINE),
    "own_network": Run(
        "bc", "reach", 200, 5, {"BCAgent.learning_rate": 0.01} | _OFFLINE, flags=_OWN_NETWORK
    ),
    "gail_sac": FIRST_RUNS["gail_sac"],
}
RUNS = FIRST_RUNS | SECOND_RUNS


def env_id(task):
    return f"pinned_tasks:Pinned{task.title()}-v0"


def training_flags(name):
    """Returns the flags with which the run was trained."""
    run = RUNS[name]
    settings = run.settings | _of("train", eval_episodes=2, final_episodes=2, animation=False)
    settings["train.evaluations"] = 32 if run.interrupt_after else 4
    flags = [f"--gin_file={preset}.gin" for preset in run.presets.split()]
    flags += [f"--gin_param=tfgail.{key} = {value!r}" for key, value in settings.items()]
    if run.presets == "dagger":
        flags.append(f"--expert=pinned_tasks:{run.task}")
    elif run.presets not in ("ppo", "reinforce", "fine_tune"):
        flags.append(f"--demos=recordings/{run.task}")
    flags += run.flags
    return [*flags, f"--env={env_id(run.task)}", f"--steps={run.steps}", f"--root_dir=runs/{name}"]


def outputs(saved_model, task):
    """Returns what a SavedModel gives at each step of the stored inputs, with TensorFlow alone."""
    model = tf.saved_model.load(str(saved_model))
    serve, steps, state = model.signatures["serving_default"], [], {}
    specs = serve.structured_input_signature[1]
    with np.load(f"inputs/{task}.npz") as arrays:
        inputs = {name: arrays[name] for name in arrays if name in specs}
    length, batch = next(iter(inputs.values())).shape[:2]
    if "initial_state" in model.signatures:
        state = model.signatures["initial_state"](batch_size=tf.constant(batch))
    for step in range(length):
        given = {name: tf.constant(x[step], specs[name].dtype) for name, x in inputs.items()}
        first = {"is_first": tf.fill([batch], step == 0)} if state else {}
        steps.append(serve(**given, **first, **state))
        state = {name: steps[-1].pop(name) for name in state}
    return {name: [step[name].numpy().tolist() for step in steps] for name in steps[0]}


def exported(name):
    """Returns the counts in the run's summary, and the outputs of what it exported."""
    folder, task = Path("runs", name), RUNS[name].task
    summary = json.loads((folder / "summary.json").read_text())
    found = {key: summary[key] for key in ("env_steps", "train_steps", "selected_step")}
    found["evaluated_steps"] = [entry["step"] for entry in summary["history"]]
    found["policy"] = outputs(folder / "policy", task)
    if (folder / "reward").exists():
        found["reward"] = outputs(folder / "reward", task)
    return found


def reopen(command, name, *flags, more_steps=0):
    """Resumes the run from its operative_config.gin, and returns what it then exports."""
    folder = Path("runs", name)
    summary = json.loads((folder / "summary.json").read_text())
    steps = (summary["env_steps"] or summary["train_steps"]) + more_steps
    for export in ("policy", "reward"):
        shutil.rmtree(folder / export, ignore_errors=True)
    config = f"--gin_file={folder}/operative_config.gin"
    command(
        "train", config, f"--steps={steps}", "--gin_param=tfgail.train.final_episodes = 0", *flags
    )
    return exported(name)


def extend(command, name, *flags):
    """Trains the run a little further, and returns what it then exports: its latest weights."""
    latest = ["--allow_changes", "--gin_param=tfgail.train.evaluations = 0"]
    return reopen(command, name, *latest, *flags, more_steps=RUNS[name].more_steps)
