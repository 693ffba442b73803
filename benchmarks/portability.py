"""Checks every kind of agent's export in other Pythons, which need only TensorFlow.

    python -m benchmarks.portability PYTHON...

Each export must give the actions of the policy in memory there, in TF-Agents' loader, and as TFLite
and ONNX.
"""

import argparse
import functools
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

CHECK = """
import json, pathlib, sys
import numpy as np, tensorflow as tf
for case in pathlib.Path(sys.argv[1]).glob("*.json"):
    model, state = tf.saved_model.load(str(case.with_suffix(""))), {}
    serve = model.signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    if "is_first" in specs:
        state = model.signatures["initial_state"](batch_size=tf.constant(4))
    for given, wanted in json.loads(case.read_text()):
        inputs = {k: tf.constant(x, specs[k].dtype) for k, x in given.items() if k in specs}
        outputs = serve(**inputs, **state)
        state = {name: outputs[name] for name in state}
        np.testing.assert_allclose(outputs["action"], wanted, atol=1e-4, err_msg=case.stem)
    print(f"TensorFlow {tf.__version__}: {case.stem} agrees")
"""


def agents() -> dict[str, tuple[str, Any]]:
    """GAIL and AIRL export their generator's policy."""
    import tfgail

    def sequence(**settings: Any) -> Any:
        network = functools.partial(tfgail.RoboticsTransformer, **settings)
        return functools.partial(tfgail.SequenceAgent, actor_network=network)

    discrete, continuous, pixels = "CartPole-v1", "Pendulum-v1", "BabyAI-GoToLocal-v0"
    return {
        "ppo": (continuous, tfgail.PPOAgent),
        "recurrent_ppo": (discrete, functools.partial(tfgail.PPOAgent, memory_size=8)),
        "a2c": (discrete, tfgail.A2CAgent),
        "reinforce": (discrete, tfgail.ReinforceAgent),
        "dqn": (discrete, tfgail.DQNAgent),
        "ddpg": (continuous, tfgail.DDPGAgent),
        "sac": (continuous, tfgail.SACAgent),
        "mixture_bc": (continuous, functools.partial(tfgail.BCAgent, mixture_components=3)),
        "pixel_bc": (pixels, tfgail.BCAgent),
        "sequence": (continuous, sequence(bin_mixtures=2, chunk_size=2)),
        "rt1": (pixels, sequence(vocabulary=["go to the red ball"])),
        "rt1_embedded": (pixels, sequence()),
    }


def export(name: str, env_id: str, make_agent: Any, folder: Path) -> None:
    """Writes the policy, and beside it some steps with the actions that it took in memory."""
    import tensorflow as tf
    from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy

    import tfgail
    from tfgail.export.signature_names import input_names

    embed = (lambda text: np.array([len(text), 1], np.float32)) if "embedded" in name else None
    env = tfgail.load_environment(env_id, num_envs=4, seed=0, text_encoder=embed)
    policy = make_agent(env.time_step_spec(), env.action_spec()).policy
    for variable in policy.trainable_variables:
        variable.assign_add(tf.random.normal(variable.shape, stddev=0.1))
    tfgail.export_policy(policy, folder / name)
    loaded = SavedModelPyTFEagerPolicy(
        str(folder / name), load_specs_from_pbtxt=True, batch_time_steps=False
    )
    step, states, steps = env.reset(), [policy.get_initial_state(4)] * 2, []
    for _ in range(8):
        tensors = tf.nest.map_structure(tf.constant, step)
        ours, theirs = policy.action(tensors, states[0]), loaded.action(step, states[1])
        np.testing.assert_allclose(theirs.action, ours.action, atol=1e-4, err_msg=name)
        names = [*input_names(step.observation, "observation"), "is_first"]
        given = zip(names, tf.nest.flatten((step.observation, step.step_type == 0)), strict=True)
        steps.append([{key: x.tolist() for key, x in given}, ours.action.numpy().tolist()])
        step, states = env.step(ours.action.numpy()), [ours.state, theirs.state]
    (folder / f"{name}.json").write_text(json.dumps(steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*")
    pythons = parser.parse_args().pythons
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    from tfgail import UserError
    from tfgail.export import portable

    with tempfile.TemporaryDirectory() as folder:
        for name, (env_id, make_agent) in agents().items():
            export(name, env_id, make_agent, Path(folder))
            for kind in portable.KINDS:
                try:
                    agreement = portable.convert(Path(folder, name), kind, Path(folder, kind, name))
                    print(f"{kind}: {name} agrees on {agreement:.1%}", flush=True)
                except UserError as error:
                    print(f"{kind}: {name} is refused. {error}", flush=True)
        for python in pythons:
            subprocess.run([python, "-c", CHECK, folder], check=True)


if __name__ == "__main__":
    main()
