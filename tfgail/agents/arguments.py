"""The descriptions of the arguments that several agents share, so that `help` shows each."""

import inspect
import re
import textwrap
from typing import TypeVar

AnyClass = TypeVar("AnyClass", bound=type)

_NETWORK = (
    "A TF-Agents `Network` in place of the built-in one, or a class or function that makes one "
    "from the specs. It is given unstandardised observations"
)
_SHARED = {
    "time_step_spec": "The environment's time step spec.",
    "action_spec": "The environment's action spec: any nest of discrete and continuous arrays.",
    "demonstrations": (
        "The expert's episodes, which the BC start and the BC term need. They also fix the "
        "statistics that standardise observations, which otherwise follow the experience."
    ),
    "bc_steps": "The number of gradient steps of behavioural cloning that `initialize` takes.",
    "bc_weight": "The weight of the cloning loss in the policy's loss.",
    "bc_half_life": "The number of calls of `train` in which that weight halves, or None.",
    "infer_actions": (
        "Whether to clone an inverse dynamics model's guesses in place of the expert's actions, "
        "which are then never read. The BC start is spread over the first calls of `train`, "
        "whose experience trains that model."
    ),
    "actor_layers": "The widths of the policy's hidden layers.",
    "value_layers": "The widths of the value network's hidden layers.",
    "critic_layers": "The widths of each critic's hidden layers.",
    "memory_size": "The width of the policy's recurrent state, or 0 for none.",
    "sequence_length": "With a recurrent network, the number of steps that gradients flow through.",
    "encoder": (
        "A subclass of `tfgail.Encoder`, or a function that makes one from the features' specs. "
        "Each built-in network starts with one. By default images are flattened; "
        "`tfgail.ConvolutionalEncoder` suits larger ones."
    ),
    "head": (
        "A subclass of `tfgail.Head`, or a function that makes one from the action spec. By "
        "default discrete actions are categorical, and continuous ones clipped normal."
    ),
    "actor_network": f"{_NETWORK}, and gives distributions, or else logits or actions.",
    "value_network": f"{_NETWORK}, and gives one value.",
    "critic_network": f"{_NETWORK}, as (observation, action), and gives one value.",
    "q_network": f"{_NETWORK}, and gives one value for each action.",
    "observation_fn": (
        "A TensorFlow function from a batch of observations to what the networks see in their "
        "place. It becomes part of the policy."
    ),
    "observation_and_action_constraint_splitter": (
        "A TensorFlow function from a batch of observations to the networks' input and the mask "
        "of legal actions, as in TF-Agents. Losses, exploration and the export respect the mask."
    ),
    "initial_std": (
        "The standard deviation of exploration at the start, as a fraction of half the action's "
        "range. By default it is 0.1 after a BC start and 0.6 without."
    ),
    "learning_rate": "The learning rate of the policy's default optimiser, Adam.",
    "value_learning_rate": "The learning rate of the value network's default optimiser, Adam.",
    "critic_learning_rate": "The learning rate of the critics' optimiser, Adam.",
    "optimizer": "An optimiser for the policy in place of the default.",
    "value_optimizer": "An optimiser for the value network in place of the default.",
    "discount_factor": "The discount factor, gamma.",
    "lambda_value": "The lambda of generalised advantage estimation.",
    "entropy_regularization": "The weight of the entropy bonus.",
    "n_step": "The number of rewards that are summed before bootstrapping.",
    "target_update_tau": "The fraction of the way that target networks move at each update.",
    "gradient_clipping": "The greatest global norm of each network's gradients, or None.",
    "features": (
        "What each array of an observation and of an action is, such as an image or an angle. By "
        "default that is decided from the specs and the demonstrations."
    ),
    "actor_config": (
        "A stored description of the actor, which is then built from it, and not from the other "
        "settings or the data. Any code of your own that it names must be given again."
    ),
    "train_step_counter": "The variable that counts calls of `train`; by default a new one.",
}


def documented(cls: AnyClass) -> AnyClass:
    """Completes the `Args` of a class's docstring, which should come last.

    An argument that it leaves out is described as its base class does, or else as above.
    """
    if cls.__doc__ is None:  # Python was started with -OO.
        return cls
    entries = _SHARED | _entries(cls.__base__) | _entries(cls)
    names = list(inspect.signature(cls.__init__).parameters)[1:]  # type: ignore[misc]
    lines = [
        textwrap.fill(f"{name}: {entries[name]}", 92, subsequent_indent="    ") for name in names
    ]
    summary = inspect.cleandoc(cls.__doc__).partition("\nArgs:")[0].rstrip()
    cls.__doc__ = f"{summary}\n\nArgs:\n" + textwrap.indent("\n".join(lines), "    ")
    return cls


def _entries(cls: type | None) -> dict[str, str]:
    section = inspect.cleandoc(cls.__doc__ or "").partition("\nArgs:")[2]
    found = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in found}
