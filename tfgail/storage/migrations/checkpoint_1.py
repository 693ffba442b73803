"""The migration from checkpoint format 1, which stored variables under attribute names.

`view` arranges today's variables in that format's object graph. TensorFlow then restores into it
as usual, and its `variables` are in the order in which that format listed them.
"""

import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfgail.storage import tracking

# Each pattern that matches the start of a stored name is replaced, in this order.
_PREFIXES = {
    # Agents
    r"train_step$": "_train_step_counter",
    r"(actor|critic|temperature)_optimizer$": r"_\1_descent/_optimizer",
    r"optimizer$": "_descent/_optimizer",
    r"cloning/steps": "_cloning_start/_taken",
    r"cloning/optimizer": "_cloning_start/_descent/_optimizer",
    r"inference/optimizer": "_inverse/_descent/_optimizer",
    r"inference/mlp": "_inverse/_body",
    r"inference/": "_inverse/_",
    r"critic/projection": "_critic",
    r"value_normalizer": "_value_scale",
    r"accumulators/(\d+)/": r"_sums/\1/_",
    r"pending/": "_waiting_",
    r"target/projection": "_network/target",
    r"(pairs/\d+)/target/projection": r"\1/body/target",
    r"(pairs/\d+/\w+)_optimizer": r"\1_descent/_optimizer",
    r"((?:pairs/\d+/)?critics/\d+/\w+)/projection": r"\1",
    r"discriminator/optimizer": "_adversary/_descent/_optimizer",
    r"discriminator/(random|absorbing_logit|recent)": r"_adversary/_\1",
    r"discriminator/critic": "discriminator/torso",
    r"discriminator/\w+/preprocessor": "_adversary/discriminator/encoder",
    r"discriminator/preprocessor": "_adversary/discriminator/encoder",
    r"discriminator/": "_adversary/discriminator/_",
    r"reward_scale/": "_reward_scale/_",
    r"metrics$": "_verdict",
    r"saturated_updates": "_saturation/_streak",
    r"(?=policy$|collect_policy$|random/|rounds$|updates$|critics/|pairs/|calls$)": "_",
    r"(?=log_temperature$|generator$)": "_",
    # The Robotics Transformer
    r"transformer/preprocessor": "_senses/_encoder",
    r"transformer/projection/(\d+)": r"_actions/_parts/\1/_dense",
    r"transformer/encoder/attention/token_types": "_transformer/_kinds",
    r"transformer/encoder/attention/": "_transformer/_",
    r"transformer/encoder/tokenizer/text/embeddings": "_senses/_words/_vectors",
    r"transformer/encoder/tokenizer/text/": "_senses/_words/_",
    r"transformer/encoder/tokenizer/instruction": "_senses/_says",
    r"transformer/encoder/tokenizer/state/0": "_senses/_hidden",
    r"transformer/encoder/tokenizer/state/1": "_senses/_feels",
    r"transformer/encoder/tokenizer/cameras/([^/]+)/": r"_senses/_eyes/\1/_",
}
# These are then replaced wherever they occur.
_INFIXES = {
    r"\bpreprocessor/": "encoder/",
    r"\bencoder/(?:input/)?images/(\d+)/(\d+)/kernel": r"_convolutions/_stacks/\1/_kernels/\2",
    r"\bencoder/(?:input/)?images/(\d+)/(\d+)/bias": r"_convolutions/_stacks/\1/_biases/\2",
    r"\bencoder/(?=gates|candidate)": "_",
    r"\bprojection/": "body/",
    r"/singular_vectors/": "/_leading/",
    r"/(?=moments/|log_std$|key$)": "/_",
    r"/_positions$": "/_places",
    r"/(?=norms/|patches/|blocks/|layers/|first_film/|films/|hidden/|maps/)": "/_",
    r"/qkv/": "/_split/",
    r"/output/": "/_join/",
    r"/feed_forward/0/": "/_up/",
    r"/feed_forward/1/": "/_down/",
    r"/age_bias$": "/_by_age",
    r"/modulation/": "/_dense/",
    r"/_backbone/": "/_body/",
    r"/_token_learner/": "/_learner/",
    r"/_reduce/": "/_narrow/",
    r"/_expand/": "/_widen/",
}


def view(parts: Mapping[str, Any]) -> tf.Module:
    """Returns a module that holds flat stored parts under their attribute paths of format 1."""
    paths = {_path_of(name): part for name, part in parts.items()}
    if "cloning/steps" in parts:
        paths.setdefault(_path_of("cloning/optimizer"), tracking.DiscardedOptimizer())
    if "inference/optimizer" in parts:  # The inferred actions are now computed when needed.
        dtype = tf.nest.flatten(parts["policy"].action_spec)[0].dtype
        paths["_inverse/_guesses"] = tf.Variable(0, dtype=dtype, shape=tf.TensorShape(None))
    trie: dict[str, Any] = {}
    for path, part in paths.items():
        *parents, last = path.split("/")
        node = trie
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = part
    return _module(trie)


def _path_of(name: str) -> str:
    for pattern, replacement in _PREFIXES.items():
        name = re.sub(f"^{pattern}", replacement, name)
    for pattern, replacement in _INFIXES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _module(node: Any) -> Any:
    if type(node) is not dict:
        return node
    if node and all(map(str.isdigit, node)):
        return [_module(node.get(str(index))) for index in range(max(map(int, node)) + 1)]
    module = tf.Module()
    for name, child in node.items():
        setattr(module, name, _module(child))
    return module
