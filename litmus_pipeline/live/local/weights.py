"""The model's files: downloaded and converted for CTranslate2 once, then kept in Hugging Face's cache."""

import json
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from litmus_pipeline.live.local.tokenizer import INSTALL_EXTRA, TEMPLATE_FILE, TOKENIZER_FILE, download
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.progress import listener

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
END_OF_TURN = "<|im_end|>"

_TEMPLATE = Path(__file__).with_name(TEMPLATE_FILE)


class ModelUnavailableError(InputError):
    """The `local` extra is not installed, or the model cannot be downloaded."""


def model_folder() -> Path:
    """Return the folder of the converted model and its tokenizer. Only the first call needs the network."""
    for package in ("ctranslate2", "huggingface_hub", "safetensors", "tokenizers"):
        if not find_spec(package):
            raise ModelUnavailableError(f"The local model needs {package}. {INSTALL_EXTRA}")
    from huggingface_hub import cached_assets_path

    cache = cached_assets_path("litmus-pipeline", "models", MODEL)
    folder = cache / sha256(REVISION.encode() + _TEMPLATE.read_bytes())[:16]
    if not folder.exists():
        with FileLock(cache / "lock"), tempfile.TemporaryDirectory(dir=cache) as scratch:
            if not folder.exists():  # unless another process made it meanwhile
                _convert(_download(), Path(scratch, "model")).rename(folder)
    return folder


def _download() -> Path:
    listener().step(f"Downloading {MODEL} (272 MB, once)")
    try:
        return download(MODEL, ["config.json", TOKENIZER_FILE, "model.safetensors"], REVISION)
    except Exception as error:  # the hub lets its HTTP client's errors through
        raise ModelUnavailableError(
            f"{MODEL} cannot be downloaded from Hugging Face ({type(error).__name__}). "
            "Check the network, and that HF_HUB_OFFLINE is not set."
        ) from error


def _convert(source: Path, folder: Path) -> Path:
    """Write the downloaded model to `folder` in CTranslate2's format, and return that folder."""
    from ctranslate2.specs import Activation, TransformerDecoderModelSpec

    listener().step("Converting the model (once)")
    config = json.loads((source / "config.json").read_bytes())
    spec = TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        num_heads_kv=config["num_key_value_heads"],
        activation=Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,
        rotary_interleave=False,
        rotary_base=config["rope_theta"],
    )
    _set_weights(spec.decoder, _float32_weights(source / "model.safetensors"))
    token_ids = json.loads((source / TOKENIZER_FILE).read_bytes())["model"]["vocab"]
    spec.register_vocabulary(sorted(token_ids, key=token_ids.get))
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = END_OF_TURN
    spec.validate()
    spec.optimize(quantization="float32")  # int8 gives other verdicts on another kind of CPU
    folder.mkdir()
    spec.save(str(folder))
    shutil.copyfile(source / TOKENIZER_FILE, folder / TOKENIZER_FILE)
    shutil.copyfile(_TEMPLATE, folder / TEMPLATE_FILE)
    return folder


def _float32_weights(file: Path) -> dict[str, Any]:
    """Read bfloat16 tensors as float32. NumPy has no bfloat16, but it is the upper half of a float32."""
    from safetensors import deserialize

    weights = {}
    for name, tensor in deserialize(file.read_bytes()):  # type: ignore[no-untyped-call]
        bits = np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16
        short_name = name.removeprefix("model.").removesuffix(".weight")
        weights[short_name] = bits.view(np.float32).reshape(tensor["shape"])
    return weights


def _set_weights(decoder: Any, weights: dict[str, Any]) -> None:
    decoder.scale_embeddings = False
    decoder.embeddings.weight = decoder.projection.weight = weights["embed_tokens"]
    decoder.layer_norm.gamma = weights["norm"]
    for number, layer in enumerate(decoder.layer):
        attention = layer.self_attention
        at = f"layers.{number}"
        attention.layer_norm.gamma = weights[f"{at}.input_layernorm"]
        attention.linear[0].weight = np.concatenate([weights[f"{at}.self_attn.{x}_proj"] for x in "qkv"])
        attention.linear[1].weight = weights[f"{at}.self_attn.o_proj"]
        layer.ffn.layer_norm.gamma = weights[f"{at}.post_attention_layernorm"]
        layer.ffn.linear_0.weight = weights[f"{at}.mlp.gate_proj"]
        layer.ffn.linear_0_noact.weight = weights[f"{at}.mlp.up_proj"]
        layer.ffn.linear_1.weight = weights[f"{at}.mlp.down_proj"]
