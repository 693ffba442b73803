"""Trains `imitation`'s BC or GAIL for peer.py, which runs this in the peer's environment.

Usage: peer_train.py bc|gail ENV DEMOS.npz SEED SECONDS OUT.npz. The policy's weights are kept after
every round, with the time since the imports, so that measuring them costs the peer no time.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

# The peer's tuned settings are for its own editions of these tasks. Elsewhere, its defaults.
TUNED = {"Hopper-v4": "hopper", "HalfCheetah-v4": "half_cheetah", "Walker2d-v4": "walker"}
DEFAULTS: dict[str, Any] = {
    "algorithm_kwargs": {
        "demo_batch_size": 1024,
        "gen_replay_buffer_capacity": 2048,
        "n_disc_updates_per_round": 4,
    },
    "rl": {"batch_size": 2048, "rl_kwargs": {}},
    "bc": {"batch_size": 32, "l2_weight": 3e-5, "optimizer_kwargs": {"lr": 4e-4}},
    "policy": {"policy_cls": None},
}
# Its Gymnasium is older.
RENAMED = {"LunarLander-v3": "LunarLander-v2"}
NUM_ENVS, BC_BATCHES = 8, 200


class OutOfTimeError(Exception):
    pass


def main(method: str, env_id: str, demos: str, seed: int, seconds: float, out: str) -> None:
    import imitation.algorithms.adversarial.gail
    import imitation.algorithms.bc  # noqa: F401
    import numpy as np
    import torch

    started = time.perf_counter()
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    data, kept = dict(np.load(demos)), []
    with tempfile.TemporaryDirectory() as logs:
        policy, train = {"bc": bc, "gail": gail}[method](env_id, data, seed, logs)

        def keep(*_: object) -> None:
            kept.append(weights_of(policy) | {"seconds": time.perf_counter() - started})
            if kept[-1]["seconds"] >= seconds:
                raise OutOfTimeError

        try:
            train(keep)
        except OutOfTimeError:
            columns = {name: np.array([each[name] for each in kept]) for name in kept[0]}
            columns |= probed(policy, data["observations"][:16])
            np.savez(out, relu=policy.activation_fn is torch.nn.ReLU, **columns)


def settings_for(method: str, env_id: str) -> dict[str, Any]:
    import imitation

    if env_id not in TUNED:
        return DEFAULTS
    folder = Path(imitation.__file__).parent / "scripts/config/tuned_hps"
    return json.loads((folder / f"{method}_seals_{TUNED[env_id]}_best_hp_eval.json").read_text())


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


def bc(env_id: str, data: dict[str, Any], seed: int, logs: str) -> tuple[Any, Any]:
    import numpy as np
    from gymnasium import spaces
    from imitation.algorithms.bc import BC
    from imitation.util import logger

    settings = settings_for("bc", env_id)
    seen = spaces.Box(-np.inf, np.inf, data["observations"].shape[1:])
    low, high = data["low"], data["high"]
    actions = spaces.Box(low, high) if low.dtype.kind == "f" else spaces.Discrete(int(high) + 1)
    policy_cls, keywords = policy_for(settings)
    policy = policy_cls(seen, actions, lambda _: 1.0, **keywords)
    trainer = BC(
        observation_space=seen,
        action_space=actions,
        rng=np.random.default_rng(seed),
        policy=policy,
        demonstrations=transitions(data, settings["bc"]["batch_size"]),
        custom_logger=logger.configure(logs, format_strs=[]),
        **{key: settings["bc"][key] for key in ("batch_size", "l2_weight", "optimizer_kwargs")},
    )

    def train(keep: Any) -> None:
        while True:
            trainer.train(n_batches=BC_BATCHES, progress_bar=False)
            keep()

    return policy, train


def gail(env_id: str, data: dict[str, Any], seed: int, logs: str) -> tuple[Any, Any]:
    import numpy as np
    from imitation.algorithms.adversarial.gail import GAIL
    from imitation.rewards.reward_nets import BasicRewardNet, NormalizedRewardNet
    from imitation.util import logger
    from imitation.util.networks import RunningNorm
    from imitation.util.util import make_vec_env
    from stable_baselines3 import PPO

    settings, rng = settings_for("gail", env_id), np.random.default_rng(seed)
    envs = make_vec_env(RENAMED.get(env_id, env_id), rng=rng, n_envs=NUM_ENVS)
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
    trainer = GAIL(
        demonstrations=transitions(data, settings["algorithm_kwargs"]["demo_batch_size"]),
        venv=envs,
        gen_algo=generator,
        reward_net=NormalizedRewardNet(discriminator, RunningNorm),
        allow_variable_horizon=True,
        log_dir=logs,
        custom_logger=logger.configure(logs, format_strs=[]),
        **settings["algorithm_kwargs"],
    )
    return generator.policy, lambda keep: trainer.train(10**9, keep)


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
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]), float(sys.argv[5]), sys.argv[6])
