"""A Llama language model with a fixed-size KV cache, and SmolLM2's weights and tokenizer.

`pretrained` needs huggingface_hub and tokenizers.
"""

import importlib
import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import ctorch
from ctorch import nn
from ctorch.nn import functional as F

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


@dataclass
class Config:
    """The sizes of a model, under the names of its config.json."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    rms_norm_eps: float = 1e-5
    rope_theta: float = 10_000
    tie_word_embeddings: bool = True

    @property
    def head_size(self):
        return self.hidden_size // self.num_attention_heads


def rotate(x, cos, sin):
    """Rotary position embedding: turn each pair of a head's two halves by its own angle."""
    first, second = x.chunk(2, -1)
    return ctorch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class Attention(nn.Module):
    def __init__(self, config, context):
        super().__init__()
        width, shared = config.hidden_size, config.num_key_value_heads * config.head_size
        self.q_proj, self.o_proj = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k_proj, self.v_proj = (nn.Linear(width, shared, bias=False) for _ in range(2))
        for name in ("keys", "values"):
            cache = ctorch.zeros(config.num_key_value_heads, context, config.head_size)
            self.register_buffer(name, cache, persistent=False)

    def forward(self, x, positions, cos, sin, mask):
        groups, _, size = self.keys.shape
        query, key, value = (
            layer(x).unflatten(1, (-1, size)).transpose(0, 1)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        places = ctorch.meshgrid(ctorch.arange(groups, device=x.device), positions, indexing="ij")
        self.keys[places], self.values[places] = rotate(key, cos, sin), value
        # The heads that share a key head count as its further queries, so the cache is not copied.
        query = rotate(query, cos, sin).reshape(groups, -1, size)
        heads = F.scaled_dot_product_attention(query, self.keys, self.values, mask)
        return self.o_proj(heads.reshape(-1, len(x), size).transpose(0, 1).flatten(1))


class FeedForward(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        self.gate_proj, self.up_proj = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x):
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config, context):
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config, context)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = FeedForward(config.hidden_size, config.intermediate_size)

    def forward(self, x, *placing):
        x = x + self.self_attn(self.input_layernorm(x), *placing)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    """The model for one sequence of up to `context` tokens, whose keys and values it remembers."""

    def __init__(self, config, context):
        super().__init__()
        self.config, self.context = config, context
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Layer(config, context) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.embed_tokens.weight
        speeds = config.rope_theta ** -(ctorch.arange(0, config.head_size, 2) / config.head_size)
        angles = ctorch.arange(context)[:, None] * speeds
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, tokens, positions, wanted):
        """Put `tokens` at `positions`, and score what follows those at the indices `wanted`.

        Each token sees all earlier positions and no later one, so starting again at position 0
        begins a new text.
        """
        x = self.embed_tokens(tokens)
        cos, sin = F.embedding(positions, self.cos), F.embedding(positions, self.sin)
        is_later = positions[:, None] < ctorch.arange(self.context, device=x.device)
        mask = x.new_zeros(()).masked_fill(is_later, -ctorch.inf)
        mask = mask.repeat(self.config.num_attention_heads // self.config.num_key_value_heads, 1)
        for layer in self.layers:
            x = layer(x, positions, cos, sin, mask)
        return self.lm_head(self.norm(x.index_select(0, wanted)))


def step_inputs(tokens, start):
    """The model's arguments to add a list of tokens at position `start`, and score the next."""
    positions = ctorch.arange(start, start + len(tokens))
    return ctorch.tensor(tokens), positions, ctorch.tensor([len(tokens) - 1])


@ctorch.no_grad()
def generate(model, prompt, limit, stop=None, step=None):
    """Yield the likeliest next token, until `stop` comes, or `limit` or the context is reached.

    After the prompt, the tokens go one at a time to `step`, if that is given: the model, compiled.
    """
    tokens, start, run = prompt, 0, model
    for _ in range(min(limit, model.context - len(prompt))):
        token = run(*step_inputs(tokens, start)).argmax().item()
        if token == stop:
            return
        yield token
        tokens, start, run = [token], start + len(tokens), step or model


class Tokenizer:
    """Text to tokens and back, in the chat format that SmolLM2 was tuned on."""

    def __init__(self, path):
        import tokenizers

        self.pieces: Any = tokenizers.Tokenizer.from_file(str(path))
        # transformers needs tokenizers 0.23, whose interface is not that of version 1.
        self._is_old = tokenizers.__version__.startswith("0.")
        if self._is_old:
            self.pieces.encode_special_tokens = True
        else:
            self.pieces = self.pieces.compile()
        self.stop = self.pieces.token_to_id("<|im_end|>")
        self._start = self.pieces.token_to_id("<|im_start|>")

    def encode(self, text):
        """The tokens of a text. A marker in it stays text, so a user cannot end their own turn."""
        options = {} if self._is_old else {"encode_special_tokens": True}
        return self.pieces.encode(text, add_special_tokens=False, **options).ids

    def chat(self, *turns):
        """The prompt for the assistant's answer to turns that alternate, from the user's first."""
        roles = ["system", *["user", "assistant"] * len(turns)]
        tokens = []
        for role, text in zip(roles, (SYSTEM, *turns), strict=False):
            tokens += [self._start, *self.encode(f"{role}\n{text}"), self.stop, *self.encode("\n")]
        return [*tokens, self._start, *self.encode("assistant\n")]

    def decoder(self):
        """A function from each token to its text, which holds back part of a character."""
        if self._is_old:
            decoders: Any = importlib.import_module("tokenizers.decoders")
            stream = decoders.DecodeStream(skip_special_tokens=False)
            return lambda token: stream.step(self.pieces, token) or ""
        stream = self.pieces.decode_stream()
        return lambda token: stream.step(token) or ""


def pretrained(name=NAME, context=512):
    """The float32 model and its tokenizer, from a folder or else from Hugging Face."""
    folder = Path(name)
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        files = ["config.json", "model.safetensors", "tokenizer.json"]
        folder = Path(snapshot_download(name, allow_patterns=files))
    stored = json.loads((folder / "config.json").read_text())
    if stored.get("rope_scaling"):
        raise ValueError(f"{name} scales its rotary embedding, which this example does not")
    config = Config(**{x.name: stored[x.name] for x in fields(Config) if x.name in stored})
    weights = ctorch.load(folder / "model.safetensors")
    state = {key.removeprefix("model."): tensor for key, tensor in weights.items()}
    state.setdefault("lm_head.weight", state["embed_tokens.weight"])
    model = Llama(config, context).eval().requires_grad_(False)
    model.load_state_dict(state)
    return model, Tokenizer(folder / "tokenizer.json")
