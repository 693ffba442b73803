"""Trains `imitation`'s BC and then its GAIL for the grid.

Usage: imitation_grid.py ENV DEMOS.npz SEED SECONDS OUT.npz. The policy's weights are kept after
every round, so that measuring them costs the peer no time.
"""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

# The peer's tuned settings are for its own editions of these tasks.
TUNED = {"Hopper-v4": "hopper", "HalfCheetah-v4": "half_cheetah", "Walker2d-v4": "walker"}
NUM_ENVS = 8
# Cloning is kept after each of these numbers of further batches.
BC_BATCHES = (250, 250, 500, 1000, 2000, 4000)
STD_AFTER_BC = 0.3


class OutOfTimeError(Exception):
    pass


def main(env_id: str, demos: str, seed: int, seconds: float, out: str) -> None:
    import numpy as np
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    data, kept = dict(np.load(demos)), []
    with tempfile.TemporaryDirectory() as logs:
        trainer = gail(env_id, data, seed, logs)
        generator, policy = trainer.gen_algo, trainer.policy

        def keep() -> None:
            kept.append(weights_of(policy) | {"steps": generator.num_timesteps})

        def after_round(_: int) -> None:
            keep()
            if time.perf_counter() - started >= seconds:
                raise OutOfTimeError

        if not data["state_only"]:
            clone(policy, env_id, data, seed, logs, keep)
        started = time.perf_counter()
        with contextlib.suppress(OutOfTimeError):
            trainer.train(10**9, after_round)
    columns = {name: np.array([each[name] for each in kept]) for name in kept[0]}
    columns |= probed(policy, data["observations"][:16])
    np.savez(out, relu=policy.activation_fn is torch.nn.ReLU, **columns)
    taken = round(time.perf_counter() - started, 1)
    print(json.dumps({"seconds": taken, "env_steps": generator.num_timesteps}))


def settings_for(method: str, env_id: str) -> dict[str, Any]:
    import imitation

    folder = Path(imitation.__file__).parent / "scripts/config/tuned_hps"
    return json.loads((folder / f"{method}_seals_{TUNED[env_id]}_best_hp_eval.json").read_text())


def simulator(env_id: str, seed: int) -> Any:
    """Returns EnvPool, on which tfgail trains too, as a `VecEnv` of Stable-Baselines3."""
    import envpool
    import numpy as np
    from stable_baselines3.common.vec_env import VecEnv

    pool = envpool.make_gymnasium(env_id, num_envs=NUM_ENVS, num_threads=1, seed=seed)

    class Pool(VecEnv):
        def reset(self) -> Any:
            return pool.reset()[0]

        def step_async(self, actions: Any) -> None:
            self._actions = actions

        def step_wait(self) -> Any:
            observation, reward, terminated, truncated, _ = pool.step(self._actions)
            ended = terminated | truncated
            infos: list[dict[str, Any]] = [{} for _ in ended]
            for row in np.flatnonzero(ended):
                infos[row]["terminal_observation"] = observation[row].copy()
                infos[row]["TimeLimit.truncated"] = not terminated[row]
                observation[row] = pool.reset(np.array([row], np.int32))[0][0]
            return observation, reward, ended, infos

        def get_attr(self, *_: Any, **__: Any) -> list[None]:
            return [None] * NUM_ENVS

        close = set_attr = env_method = env_is_wrapped = get_attr

    return Pool(NUM_ENVS, pool.observation_space, pool.action_space)


def policy_for(settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Observations are standardised even where the peer's defaults leave them raw."""
    import torch
    from imitation.policies import base

    keywords: dict[str, Any] = {"features_extractor_class": base.NormalizeFeaturesExtractor}
    if settings["policy"]["policy_cls"] == "MlpPolicy":
        return "MlpPolicy", keywords | {"activation_fn": torch.nn.ReLU}
    return base.FeedForward32Policy, keywords


def transitions(data: dict[str, Any], least: int) -> Any:
    """Repeated where there are too few, since the peer refuses less than one batch."""
    import numpy as np
    from imitation.data.types import Transitions

    count = len(data["actions"])
    index = np.arange(count * -(-least // count)) % count
    return Transitions(
        obs=data["observations"][index],
        acts=data["actions"][index],
        infos=np.array([{}] * len(index)),
        next_obs=data["next_observations"][index],
        dones=data["terminals"][index],
    )


def clone(policy: Any, env_id: str, data: dict[str, Any], seed: int, logs: str, keep: Any) -> None:
    """Afterwards it explores as tfgail's does, and its statistics stay those of the expert."""
    import numpy as np
    from imitation.algorithms.bc import BC
    from imitation.util import logger

    settings = settings_for("bc", env_id)["bc"]
    trainer = BC(
        observation_space=policy.observation_space,
        action_space=policy.action_space,
        rng=np.random.default_rng(seed),
        policy=policy,
        demonstrations=transitions(data, settings["batch_size"]),
        custom_logger=logger.configure(logs, format_strs=[]),
        **{key: settings[key] for key in ("batch_size", "l2_weight", "optimizer_kwargs")},
    )
    for batches in BC_BATCHES:
        trainer.train(n_batches=batches, progress_bar=False)
        keep()
    policy.log_std.data.fill_(np.log(STD_AFTER_BC))
    policy.features_extractor.normalize.update_stats = lambda _: None


def gail(env_id: str, data: dict[str, Any], seed: int, logs: str) -> Any:
    from imitation.algorithms.adversarial.gail import GAIL
    from imitation.rewards.reward_nets import BasicRewardNet, NormalizedRewardNet
    from imitation.util import logger
    from imitation.util.networks import RunningNorm
    from stable_baselines3 import PPO

    settings, envs = settings_for("gail", env_id), simulator(env_id, seed)
    policy_cls, keywords = policy_for(settings)
    generator = PPO(
        policy_cls,
        envs,
        n_steps=settings["rl"]["batch_size"] // NUM_ENVS,
        policy_kwargs=keywords,
        seed=seed,
        device="cpu",
        **settings["rl"]["rl_kwargs"],
    )
    discriminator = BasicRewardNet(
        envs.observation_space,
        envs.action_space,
        use_action=not data["state_only"],
        use_next_state=bool(data["state_only"]),
        normalize_input_layer=RunningNorm,
    )
    return GAIL(
        demonstrations=transitions(data, settings["algorithm_kwargs"]["demo_batch_size"]),
        venv=envs,
        gen_algo=generator,
        reward_net=NormalizedRewardNet(discriminator, RunningNorm),
        allow_variable_horizon=True,
        log_dir=logs,
        custom_logger=logger.configure(logs, format_strs=[]),
        **settings["algorithm_kwargs"],
    )


def weights_of(policy: Any) -> dict[str, Any]:
    """All that the greedy action depends on."""
    norm = policy.features_extractor.normalize
    tensors = {"mean": norm.running_mean, "scale": (norm.running_var + norm.eps).sqrt()}
    for index, layer in enumerate([*policy.mlp_extractor.policy_net[::2], policy.action_net]):
        tensors |= {f"kernel{index}": layer.weight.T, f"bias{index}": layer.bias}
    return {name: tensor.detach().numpy().copy() for name, tensor in tensors.items()}


def probed(policy: Any, observations: Any) -> dict[str, Any]:
    """What the peer itself computes, by which peer.py checks its copy of the last network."""
    import torch

    policy.set_training_mode(False)
    features = policy.extract_features(torch.as_tensor(observations))
    output = policy.action_net(policy.mlp_extractor.forward_actor(features))
    return {"probe": observations, "probe_output": output.detach().numpy()}


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]), sys.argv[5])
