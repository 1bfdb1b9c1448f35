"""Every architecture in transformers, shrunk, as a program that runs it forward and backward."""

import inspect
import re
from functools import partial

import torch
from library_programs import data, filled, tokens, with_gradients

# These pick patches at random even in evaluation, so no two frameworks can agree on them.
RANDOM = {"vilt", "vit_mae"}
MOST_PARAMETERS = 8_000_000
# The largest value left to a setting, or to each of its items, by a pattern for its name. The
# first match counts.
LIMITS = {
    r"num_feat_extract_layers": 99,  # it must stay the length of three lists
    r".*vocab_size.*|codebook_size": 64,
    r"(num_key_value|num_kv|n_kv)_heads": 2,
    r"(.*_)?(num|n)_(.*_)?heads?|.*_attention_heads": 2,
    r"(.*_)?(num|n)_(.*_)?layers?|(en|de)coder_layers|depths?": 2,
    r"(qk_rope_|qk_nope_|v_|global_)?head_dim|d_kv|kv_channels|rotary_dim": 16,
    r".*lora_rank": 8,
    r".*intermediate_size.*|.*ffn.*(dim|size)|d_ff|n_inner|mlp_dim": 48,
    r"(.*_)?(hidden|embed|embedding|emb|projection|codebook|condition)_(size|dim)s?": 32,
    r"d_model|n_embd|dim|conv_dim|d_latents|hidden_size_.*|(.*_)?(feature|fusion)_size": 32,
    r"num_experts_per_tok.*|moe_topk|moe_k": 2,
    r"n_group|topk_group": 1,
    r"(num|n|moe_num)_(local_|routed_)?experts": 4,
    r"image_size": 64,
    r"max_source_positions": 16,
    r"(pad|bos|eos|sep|cls|mask|decoder_start)_token_id": 2,
}


def shrunk(config):
    """A configuration of the same class, with the sizes in LIMITS."""
    settings, accepted = {}, inspect.signature(type(config)).parameters
    for name, value in config.to_dict().items():
        limit = next((LIMITS[each] for each in LIMITS if re.fullmatch(each, name)), None)
        if hasattr(vars(config).get(name), "to_dict"):
            settings[name] = shrunk(vars(config)[name])
        elif limit and type(value) is int:
            settings[name] = min(value, limit)
        elif limit and type(value) in (list, tuple) and all(type(x) is int for x in value):
            settings[name] = [min(each, limit) for each in value]
        elif name == "num_experts_per_tok":
            settings[name] = limit
        elif name == "layer_types" and name in accepted and len(set(value or ())) == 2:
            settings[name] = list(dict.fromkeys(value))  # one layer of each kind
    small = type(config)(**settings)
    # Models that see images share a head's rotations among time, height and width.
    if "rope_theta" in (vars(small).get("rope_parameters") or {}):
        small.rope_parameters["mrope_section"] = [2, 3, 3]
    return small


def inputs_for(model):
    config, parameters = model.config, inspect.signature(model.forward).parameters
    vision = getattr(config, "vision_config", None) or config
    side, channels = getattr(vision, "image_size", 64), getattr(vision, "num_channels", 3)
    sides = side if isinstance(side, list | tuple) else (side, side)
    inputs = {
        "input_ids": tokens(2, 8),
        "decoder_input_ids": tokens(2, 8, seed=1),
        "bbox": tokens(2, 8, 4).sort().values,
        "input_values": data(2, 1600),
        "past_values": data(2, getattr(config, "context_length", None) or 64),
    }
    # A model that writes text needs a place in it for an image or a sound, so it gets only text.
    has_places = any(re.search("(image|audio)_token", each) for each in vars(config))
    if not (has_places and "input_ids" in parameters):
        inputs["pixel_values"] = data(2, channels, *sides)
        inputs["pixel_values_videos"] = data(2, getattr(vision, "num_frames", 2), channels, *sides)
        bins = getattr(config, "num_mel_bins", 80)
        is_padded = hasattr(config, "max_source_positions")
        inputs["input_features"] = data(2, bins, 32) if is_padded else data(2, 32, bins)
        if "pixel_values" in parameters:
            del inputs["pixel_values_videos"]
    if "input_values" in parameters and hasattr(config, "codebook_size"):
        inputs["input_values"] = data(2, 1, 4000)
    if "grid_thw" in parameters:  # an image as a list of its patches
        width = 3 * getattr(config, "temporal_patch_size", 1) * config.patch_size**2
        inputs["hidden_states"] = inputs["pixel_values"] = data(16, width)
        inputs["grid_thw"] = torch.tensor([[1, 4, 4]])
    return {name: value for name, value in inputs.items() if name in parameters}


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
