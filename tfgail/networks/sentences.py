"""Pretrained sentence encoders."""

import functools
import os
from typing import Any

import numpy as np

from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.networks.pretrained import model_files

_MAX_TOKENS = 256
_FILES = ("onnx/model.onnx", "tokenizer.json")
_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_PROBES = ("go to the red ball", "open a door")


class SentenceEncoder:
    """Maps a sentence to a vector of length 1: the mean of a pretrained model's token vectors.

    A model that gives no token vectors must pool them itself, and its own vector is used.
    A policy that was trained with `tfgail.train.text_encoder` takes such vectors in place of text.

    Args:
        name: A Hugging Face model or a folder with `onnx/model.onnx` and `tokenizer.json`, such as
            "Xenova/all-MiniLM-L6-v2". A model's name may end in `@revision`.
    """

    def __init__(self, name: str) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        hub, runtime, tokenizers = (
            need(module, "text", "A pretrained text encoder")
            for module in ("huggingface_hub", "onnxruntime", "tokenizers")
        )
        self.name = name
        try:
            folder = model_files(hub, name, _FILES)
            model, tokenizer = (str(folder / file) for file in _FILES)
            self._session = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
            self._tokenizer = tokenizers.Tokenizer.from_file(tokenizer)
        except UserError:
            raise
        # Each of the three libraries has exceptions of its own.
        except Exception as error:
            raise UserError(
                f"Cannot load the text encoder {name!r} ({type(error).__name__}). Name a Hugging "
                "Face model or a folder with onnx/model.onnx and tokenizer.json, such as "
                "'Xenova/all-MiniLM-L6-v2'."
            ) from error
        if unknown := {each.name for each in self._session.get_inputs()} - set(_INPUTS):
            raise UserError(f"The text encoder {name!r} takes {sorted(unknown)}, beside tokens.")
        if np.array_equal(self._encoded(_PROBES[0]), self._encoded(_PROBES[1])):
            raise UserError(
                f"The text encoder {name!r} gives different sentences the same vector. Name a "
                "model whose output holds a vector for each token, or one for the sentence."
            )
        self._encode = functools.lru_cache(100_000)(self._encoded)

    def __call__(self, sentence: str) -> np.ndarray:
        return self._encode(sentence)

    def _encoded(self, sentence: str) -> np.ndarray:
        encoding: Any = self._tokenizer.encode(sentence)
        ids = np.array(encoding.ids)[np.array(encoding.attention_mask, bool)][None, :_MAX_TOKENS]
        offered = dict(zip(_INPUTS, (ids, ids * 0 + 1, ids * 0), strict=True))
        inputs = {
            each.name: offered[each.name].astype(np.int64) for each in self._session.get_inputs()
        }
        outputs = self._session.run(None, inputs)
        tokens = next((x for x in outputs if x.ndim == 3), outputs[0])
        total = tokens.reshape(-1, tokens.shape[-1]).sum(0)
        return (total / (np.linalg.norm(total) or 1)).astype(np.float32)
