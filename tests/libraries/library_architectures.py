"""Every architecture in transformers, shrunk, as a program that runs it forward and backward."""

import inspect
import re
from functools import partial

import torch
from library_programs import data, filled, tokens, with_gradients

# These pick patches at random even in evaluation, so no two frameworks can agree on them.
RANDOM = {"vilt", "vit_mae"}
MOST_PARAMETERS = 3_000_000
# The largest value left to a setting, by a pattern for its name. The first match counts.
LIMITS = {
    r"vocab_size.*": 64,
    r"(num_key_value|num_kv|n_kv)_heads": 2,
    r"(num|n)_(.*_)?heads?|.*_attention_heads": 2,
    r"(num|n)_(.*_)?layers?|(en|de)coder_layers|depth": 2,
    r"head_dim|d_kv|v_head_dim|kv_channels|rotary_dim": 16,
    r"qk_(rope|nope)_head_dim|.*lora_rank": 8,
    r"hidden_size|d_model|n_embd|dim|embed_dim|embedding_size|emb_dim|projection_dim": 32,
    r".*intermediate_size.*|.*ffn.*(dim|size)|d_ff|n_inner|hidden_dim|mlp_dim": 48,
    r"num_experts_per_tok.*|moe_topk|moe_k": 2,
    r"n_group|topk_group": 1,
    r"(num|n|moe_num)_(local_|routed_)?experts": 4,
    r"image_size": 64,
    r"(pad|bos|eos|sep|cls|mask|decoder_start)_token_id": 2,
}


def shrunk(config):
    """A configuration of the same class, with the sizes in LIMITS."""
    settings = {}
    for name, value in config.to_dict().items():
        limit = next((LIMITS[each] for each in LIMITS if re.fullmatch(each, name)), None)
        if hasattr(getattr(config, name, None), "to_dict"):
            settings[name] = shrunk(getattr(config, name))
        elif limit and type(value) is int:
            settings[name] = min(value, limit)
    return type(config)(**settings)


def inputs_for(model):
    config, parameters = model.config, inspect.signature(model.forward).parameters
    vision = getattr(config, "vision_config", None) or config
    side = getattr(vision, "image_size", 64)
    sides = side if isinstance(side, list | tuple) else (side, side)
    inputs = {}
    if "input_ids" in parameters:
        inputs["input_ids"] = tokens(2, 8)
    # A model that writes text needs a place in it for an image, so it gets only text.
    is_joined = "input_ids" in parameters and any("image_token" in each for each in vars(config))
    if "pixel_values" in parameters and not is_joined:
        inputs["pixel_values"] = data(2, getattr(vision, "num_channels", 3), *sides)
    if "input_values" in parameters:
        inputs["input_values"] = data(2, 1600)
    if "decoder_input_ids" in parameters:
        inputs["decoder_input_ids"] = tokens(2, 8, seed=1)
    return inputs


def run(model_type, folder):
    from transformers import AutoConfig, AutoModel

    config = shrunk(AutoConfig.for_model(model_type))
    with torch.device("meta"):
        count = AutoModel.from_config(config).num_parameters()
    if count > MOST_PARAMETERS:
        raise ValueError(f"it still has {count:,} parameters")
    model = filled(AutoModel.from_config(config)).eval()
    outputs = model(**inputs_for(model))
    outputs = outputs.values() if isinstance(outputs, dict) else outputs
    return with_gradients(model, next(x for x in outputs if getattr(x, "requires_grad", False)))


def programs(choice):
    """The programs for all architectures, for a share such as "0/10", or for "bert,t5"."""
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    names = sorted(MODEL_MAPPING_NAMES.keys() - RANDOM)
    if "/" in choice:
        first, step = map(int, choice.split("/"))
        names = names[first::step]
    elif choice:
        names = choice.split(",")
    return {name: partial(run, name) for name in names}
