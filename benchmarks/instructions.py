"""A BabyAI run's success on 500 unseen levels, with their own instructions and with others'.

python -m benchmarks.instructions RUN
"""

import argparse
from typing import Any

import gymnasium

SEEDS = range(1_000_000, 1_000_500)


class Misled(gymnasium.ObservationWrapper):
    """Shows the instruction of the level with the next seed. Success is still by the true one."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        assert seed is not None
        self._mission = self.env.reset(seed=seed + 1)[0]["mission"]
        return super().reset(seed=seed)

    def observation(self, observation: Any) -> Any:
        return observation | {"mission": self._mission}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    run = parser.parse_args().run
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    from tfgail.envs.make import make
    from tfgail.evaluation.measurement import evaluate_policy
    from tfgail.export.served import ServedPolicy
    from tfgail.policies.function_policy import FunctionPolicy

    policy = ServedPolicy(run)
    task = policy.card["task"]
    makers = {
        "own": lambda: make(task["env"]),
        "another level's": lambda: Misled(make(task["env"])),
    }
    for name, make_env in makers.items():
        figures = evaluate_policy(
            FunctionPolicy(policy), make_env, SEEDS, task["horizon"]
        ).metrics()
        print(f"{name} instruction: {figures['success_rate']:.1%}", flush=True)


if __name__ == "__main__":
    main()
