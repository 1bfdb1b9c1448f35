"""The base class of optimizers, which holds the parameter groups and their state."""

from __future__ import annotations

import copy
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Final, TypeAlias

from ctorch.dispatch import dtype as DType
from ctorch.dispatch.dtypes import FLOATING
from ctorch.frontend.autograd.hooks import Hooks, register, registered
from ctorch.frontend.autograd.tracking import RemovableHandle
from ctorch.frontend.autograd.used_rows import note_zeroed
from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.tensor import Tensor

__all__ = ["Optimizer", "ParamsT", "required"]

ParamsT: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
Group: TypeAlias = dict[str, Any]

# The default of an option that every group must then set itself.
required: Final = object()


class Optimizer:
    """The base of all optimizers. A subclass passes its `defaults` here and defines `step`.

    `params` holds tensors, (name, tensor) pairs, or groups: dicts with "params" and any options
    that differ from the defaults. The options in `param_groups` may be changed between steps.

    The built-in optimizers share three speed hints that change nothing: `foreach`, `fused` and
    `capturable`. They refuse `differentiable=True`. Their `lr` is a number or a tensor of one
    element.
    """

    # How many updates a GradScaler let through and how many it skipped. Schedulers watch this.
    _update_counts: Tensor | None = None
    _hooks: Hooks | None = None
    # The entries of a parameter's state that keep their own dtype when they are loaded.
    _scalar_state: tuple[str, ...] = ("step",)

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError(
                f"{type(self).__name__}: params must be an iterable of tensors or of dicts, not "
                "one tensor; put it in a list"
            )
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        items: list[Any] = list(params)
        if not items:
            raise ValueError(
                f"{type(self).__name__}: got an empty parameter list. The iterator from "
                "parameters() can be used only once"
            )
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more parameters: a dict with "params" and any options of their own."""
        caller = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(f"{caller}: a group must be a dict, got {type(param_group).__name__}")
        names, params = _names_and_tensors(caller, param_group["params"])
        if self.param_groups and params and bool(names) != ("param_names" in self.param_groups[0]):
            raise ValueError(f"{caller}: give names for the parameters of all groups, or of none")
        if not set(params).isdisjoint(self._parameters()):
            raise ValueError(f"{caller}: some parameters appear in more than one parameter group")
        if len(set(params)) != len(params):
            warnings.warn(
                f"{caller}: a group holds duplicate parameters; each is updated once", stacklevel=3
            )
            kept = {param: position for position, param in enumerate(params)}
            names, params = names and [names[position] for position in kept.values()], list(kept)
        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for option, default in self.defaults.items():
            if param_group.setdefault(option, default) is required:
                raise ValueError(f"{caller}: a parameter group lacks the required option {option}")
        self.param_groups.append(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Call `closure` if given, update the parameters, and return its result."""
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients, or without `set_to_none` fill them with zeros."""
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none:
                    param._grad = None
                elif param._grad is not None:
                    param._grad = param._grad.detach().zero_()
                    note_zeroed(param)

    def state_dict(self) -> dict[str, Any]:
        """The groups and the live state, with each parameter replaced by its position."""
        for (function,) in registered(self, "before_save"):
            function(self)
        position = {param: index for index, param in enumerate(self._parameters())}
        state = {
            "state": {position.get(key, key): slots for key, slots in self.state.items()},
            "param_groups": [
                {**group, "params": [position[param] for param in group["params"]]}
                for group in self.param_groups
            ],
        }
        return self._through_hooks("after_save", state)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over copies of the options and state that `state_dict()` returned."""
        state_dict = self._through_hooks("before_load", dict(state_dict))
        saved_groups = copy.deepcopy(state_dict["param_groups"])
        saved_sizes = [len(group["params"]) for group in saved_groups]
        sizes = [len(group["params"]) for group in self.param_groups]
        if saved_sizes != sizes:
            raise ValueError(
                f"load_state_dict: the saved parameter groups have {saved_sizes} parameters and "
                f"this optimizer's have {sizes}; build it as the saved one was built"
            )
        params: dict[Any, Tensor] = {}
        for saved, group in zip(saved_groups, self.param_groups, strict=True):
            params.update(zip(saved["params"], group["params"], strict=True))
            saved["params"] = group["params"]
            if "param_names" in group:
                saved.setdefault("param_names", group["param_names"])
        state: defaultdict[Tensor, Any] = defaultdict(dict)
        for key, slots in state_dict["state"].items():
            if key in params:
                state[params[key]] = self._copy_for(params[key], slots)
            else:
                state[key] = copy.deepcopy(slots)
        self.__setstate__({"state": state, "param_groups": saved_groups})
        self._adopt_loaded()
        for (function,) in registered(self, "after_load"):
            function(self)

    def _copy_for(self, param: Tensor, value: Any, name: Any = None) -> Any:
        """Copy saved state to `param`'s device, and floats to the dtype of its state."""
        if isinstance(value, Tensor):
            is_alike = value.dtype.kind == param.dtype.kind >= FLOATING
            element = (
                self._state_dtype(param) if is_alike and name not in self._scalar_state else None
            )
            return value.detach().to(param.device, element, copy=True)
        if isinstance(value, dict):
            return {key: self._copy_for(param, each, key) for key, each in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self._copy_for(param, each) for each in value)
        return copy.deepcopy(value)

    def _state_dtype(self, param: Tensor) -> DType:
        """The dtype in which the floating-point state of `param` is kept."""
        return param.dtype

    def _adopt_loaded(self) -> None:
        """Adjust the options and state that have just been loaded."""

    def register_step_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return (args, kwargs)."""
        return self._register_around_step("before_step", hook)

    def register_step_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return self._register_around_step("after_step", hook)

    def register_state_dict_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer)` before the state is listed.

        With `prepend` it runs before the hooks that are there already, as with the other hooks on
        saving and loading. The result's `remove()` takes it off.
        """
        return register(self, "before_save", (hook,), prepend)

    def register_state_dict_post_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` on the listed state. It may return another."""
        return register(self, "after_save", (hook,), prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before loading. It may return another state."""
        return register(self, "before_load", (hook,), prepend)

    def register_load_state_dict_post_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer)` after loading."""
        return register(self, "after_load", (hook,), prepend)

    def _through_hooks(self, event: str, state: dict[str, Any]) -> dict[str, Any]:
        for (function,) in registered(self, event):
            changed = function(self, state)
            state = state if changed is None else changed
        return state

    def _register_around_step(self, event: str, hook: Callable[..., Any]) -> RemovableHandle:
        # Wrapped on the object, which covers any subclass and costs other optimizers nothing.
        if "_unhooked_step" not in vars(self):
            vars(self).update(_unhooked_step=vars(self).get("step"), step=self._step_with_hooks)
        return register(self, event, (hook,))

    def _step_with_hooks(self, *given: Any, **kwargs: Any) -> Any:
        args = (self, *given)  # PyTorch's hooks see the optimizer here too
        for (function,) in registered(self, "before_step"):
            args, kwargs = function(self, args, kwargs) or (args, kwargs)
        step = vars(self)["_unhooked_step"] or type(self).step.__get__(self)
        result = step(*args[1:], **kwargs)
        for (function,) in registered(self, "after_step"):
            function(self, args, kwargs)
        return result

    def __getstate__(self) -> dict[str, Any]:
        """As in PyTorch, copies and files have no hooks."""
        hooking = ("_hooks", "_unhooked_step", "step")
        return {name: value for name, value in vars(self).items() if name not in hooking}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        groups = [
            f"Parameter Group {index}\n"
            + "".join(f"    {name}: {group[name]}\n" for name in sorted(group) if name != "params")
            for index, group in enumerate(self.param_groups)
        ]
        return f"{type(self).__name__} (\n" + "\n".join(groups) + ")"

    def _parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]


def _names_and_tensors(caller: str, given: Any) -> tuple[list[str], list[Tensor]]:
    if isinstance(given, set | frozenset):
        raise TypeError(f"{caller}: a set's order changes from run to run; pass a list")
    items = [given] if isinstance(given, Tensor) else list(given)
    names = [item[0] for item in items if isinstance(item, tuple)]
    if 0 < len(names) < len(items):
        raise ValueError(f"{caller}: give names for all parameters, or for none")
    params = [item[1] for item in items] if names else items
    for param in params:
        if not isinstance(param, Tensor):
            raise TypeError(f"{caller}: can only optimize tensors, got {type_name(param)}")
        if not (param.is_leaf or param.retains_grad):
            raise ValueError(
                f"{caller}: can't optimize a non-leaf tensor; pass "
                "tensor.detach().requires_grad_() and compute from that"
            )
    return names, params
