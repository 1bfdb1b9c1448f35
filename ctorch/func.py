"""Function transforms, and running a module on weights other than its own.

Those weights are swapped in for the length of the call, so a module serves one thread at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeVar

from ctorch.frontend.core.pytree import containers
from ctorch.frontend.ops.creation import zeros_like
from ctorch.frontend.ops.random.generator import generator_for
from ctorch.frontend.ops.random.keys import generator_of
from ctorch.frontend.ops.shape.joining import stack
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.transforms.batching import vmap
from ctorch.frontend.transforms.forward import jvp
from ctorch.frontend.transforms.jacobians import hessian, jacfwd, jacrev
from ctorch.frontend.transforms.reverse import grad, grad_and_value, vjp
from ctorch.nn.modules._state import all_slots
from ctorch.nn.modules.batchnorm import _BatchNorm
from ctorch.nn.modules.module import Module

__all__ = [
    "FunctionalModule",
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "replace_all_batch_norm_modules_",
    "stack_module_state",
    "vjp",
    "vmap",
]

Output = TypeVar("Output")


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with the given tensors in place of those at their paths.

    `parameter_and_buffer_dicts` is a dict from paths such as "fc.weight" to tensors, or a sequence
    of such dicts. `args` is a tuple, or the one argument. With `tie_weights`, one path of a shared
    tensor stands for all. With `strict`, every parameter and buffer must be given. Updates to
    buffers go to the given ones.
    """
    given = parameter_and_buffer_dicts
    tensors = _merged("functional_call", [given] if isinstance(given, Mapping) else given)
    arguments = () if args is None else args if isinstance(args, tuple) else (args,)
    with _swapped("functional_call", module, tensors, tie_weights, strict):
        output = module(*arguments, **(kwargs or {}))
        if isinstance(given, dict):  # a module may update a buffer by assigning to it
            given.update((s.path, s.tensor) for s in all_slots(module) if s.path in given)
    return output


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`func(*primals)`, and a function from tangents of the primals to the output's tangent."""
    output, pull_back = vjp(func, *primals)
    _, push_forward = vjp(pull_back, containers.tree_map(zeros_like, output))
    return output, lambda *tangents: push_forward(tangents)[0]


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Make each batch norm in `root` drop its running statistics, which `vmap` cannot share."""
    for module in root.modules():
        if isinstance(module, _BatchNorm):
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root


class State(NamedTuple):
    """A module's tensors by path. A shared one is there once, as in `named_parameters`."""

    parameters: dict[str, Tensor]
    buffers: dict[str, Tensor]


def stack_module_state(models: Sequence[Module]) -> State:
    """The tensors of an ensemble, stacked path by path, for `vmap` over `functional_call`.

    It returns the parameters and the buffers, as dicts of copies whose first dimension runs over
    `models`. Those must be of one class, and all training or all not.
    """
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: needs models of one class, all in the same mode")

    def stacked(tables: Iterable[Iterable[tuple[str, Tensor]]]) -> dict[str, Tensor]:
        dicts = [dict(table) for table in tables]
        return {
            path: stack([each[path].detach() for each in dicts]).requires_grad_(first.requires_grad)
            for path, first in dicts[0].items()
        }

    return State(
        stacked(model.named_parameters() for model in models),
        stacked(model.named_buffers() for model in models),
    )


class FunctionalModule:
    """`model` as a pure function of an explicit state and a random key."""

    def __init__(self, model: Module) -> None:
        self.model = model

    def state(self) -> State:
        """Independent copies of the model's `parameters` and `buffers`. The first are leaves."""
        parameters = {
            path: each.detach().clone().requires_grad_(each.requires_grad)
            for path, each in self.model.named_parameters()
        }
        return State(parameters, _copies(self.model.named_buffers()))

    def call(
        self,
        state: tuple[Mapping[str, Tensor], Mapping[str, Tensor]],
        key: Tensor,
        fn: Callable[[Module], Output],
    ) -> tuple[Output, dict[str, Tensor]]:
        """`fn(model)` with `state` in place, and the buffers as that leaves them.

        `state` is a pair like that from `state()`, with every parameter and buffer. Random draws
        come from `key`. The model, `state` and the default generators are unchanged, and the output
        is differentiable in the given parameters.
        """
        name, (parameters, buffers) = "FunctionalModule.call", state
        tensors = _merged(name, [parameters, _copies(buffers.items())])
        with ExitStack() as blocks:
            blocks.enter_context(_swapped(name, self.model, tensors, tie_weights=True, strict=True))
            for where in {key.device, *(each.device for each in tensors.values())}:
                default, keyed = generator_for(name, where, None), generator_of(name, key, where)
                blocks.enter_context(_holding(vars(default), "_tensors", keyed._tensors))
            return fn(self.model), {path: self.model.get_buffer(path) for path in buffers}


def _copies(tensors: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    return {path: tensor.detach().clone() for path, tensor in tensors}


def _merged(caller: str, dicts: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for path, tensor in (entry for each in dicts for entry in each.items()):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{caller}: {path!r} must be a tensor, got {type(tensor).__name__}")
        if path in merged:
            raise ValueError(f"{caller}: {path!r} is in more than one of the dicts")
        merged[path] = tensor
    return merged


@contextmanager
def _holding(table: dict[str, Any], name: str, value: object) -> Iterator[None]:
    earlier, table[name] = table[name], value
    try:
        yield
    finally:
        table[name] = earlier


@contextmanager
def _swapped(
    caller: str, module: Module, tensors: dict[str, Tensor], tie_weights: bool, strict: bool
) -> Iterator[None]:
    slots = {slot.path: slot for slot in all_slots(module)}
    chosen = {path: tensor for path, tensor in tensors.items() if path in slots}
    if tie_weights:
        stand_ins: dict[Tensor, Tensor] = {}
        for path, tensor in chosen.items():
            if stand_ins.setdefault(slots[path].tensor, tensor) is not tensor:
                raise ValueError(
                    f"{caller}: {path!r} is tied to another path that was given another tensor; "
                    "give only one of them, or pass tie_weights=False"
                )
        chosen = {path: stand_ins[s.tensor] for path, s in slots.items() if s.tensor in stand_ins}
    unknown = [path for path in tensors if path not in slots]
    missing = [path for path in slots if strict and path not in chosen]
    if unknown or missing:
        raise RuntimeError(
            f"{caller}: the paths must be those of the module's parameters and buffers. "
            f"Unexpected: {unknown}; missing: {missing}"
        )
    with ExitStack() as blocks:
        for path, tensor in chosen.items():
            _, owner, name, _ = slots[path]
            table = owner._buffers if name in owner._buffers else owner._parameters
            blocks.enter_context(_holding(table, name, tensor))
        yield
