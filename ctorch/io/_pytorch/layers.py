"""Turning PyTorch's pickled modules into ctorch's, whose attributes are mostly the same."""

from __future__ import annotations

import pickle
from typing import Any

from ctorch import nn

_NAMES = {
    "torch._C._VariableFunctionsClass": "ctorch",  # whose members are fetched with getattr
}
_FORWARD_HOOKS = (
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
)
_OTHER_HOOKS = (
    "_backward_pre_hooks",
    "_backward_hooks",
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)
_BOOKKEEPING = {
    *_FORWARD_HOOKS,
    *_OTHER_HOOKS,
    "_is_full_backward_hook",
    "_backend",
    "_flat_weights",
}


def counterpart(module: str, name: str) -> str | None:
    """The path in ctorch of a layer or function that PyTorch keeps in `module`, if it has one."""
    if (module == "torch.nn" or module.startswith("torch.nn.modules.")) and name in nn.__all__:
        return f"ctorch.nn.{name}"
    if module in ("torch.nn.functional", "torch._C._nn") and name in nn.functional.__all__:
        return f"ctorch.nn.functional.{name}"
    return _NAMES.get(f"{module}.{name}")


def is_pytorchs(state: object) -> bool:
    """Whether a module's pickled `state` comes from PyTorch."""
    return isinstance(state, dict) and "_forward_hooks" in state


def adapted(module: nn.Module, state: dict[str, Any]) -> dict[str, Any]:
    """PyTorch's `state` as that of `module`, without its hooks."""
    lacking = [name for name in _OTHER_HOOKS if state.get(name)]
    ours = {name: each for name, each in state.items() if name not in _BOOKKEEPING}
    ours.setdefault("_non_persistent_buffers_set", set())
    parameters = state["_parameters"]
    if isinstance(module, nn.RMSNorm):
        ours["_parameters"] = {**parameters, "bias": None}
    if isinstance(module, nn.RNNCell):
        ours["mode"] = f"RNN_{state['nonlinearity'].upper()}"
    if lacking:
        raise pickle.UnpicklingError(
            f"load: the file holds a {type(module).__name__} with {lacking[0]}, which ctorch "
            "cannot rebuild. In PyTorch, save the model's state_dict()"
        )
    return ours


def add_hooks(module: nn.Module, state: dict[str, Any]) -> None:
    """Register the forward hooks in PyTorch's `state` on `module`."""
    before, before_with_kwargs, after, with_kwargs, always = (
        state.get(name, {}) for name in _FORWARD_HOOKS
    )
    for key, hook in before.items():
        module.register_forward_pre_hook(hook, with_kwargs=key in before_with_kwargs)
    for key, hook in after.items():
        module.register_forward_hook(
            hook, with_kwargs=key in with_kwargs, always_call=key in always
        )
