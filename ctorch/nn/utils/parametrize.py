"""Making a module's tensor a function of others, computed whenever it is read."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn, TypeVar

from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.container import ModuleDict, ModuleList
from ctorch.nn.modules.module import Module
from ctorch.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

AnyModule = TypeVar("AnyModule", bound=Module)

_cache: ContextVar[dict[Module, Tensor] | None] = ContextVar("ctorch_parametrized", default=None)


class ParametrizationList(ModuleList):
    """The functions behind one tensor, and what the first takes: `original`, or `original0` etc.

    `register_parametrization` makes it, as `module.parametrizations[tensor_name]`. A call applies
    `modules` in turn. `unsafe` records that function's argument.
    """

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe = unsafe
        inverse = self._inverted(original)
        self.is_tensor = isinstance(inverse, Tensor)
        parts = [inverse] if self.is_tensor else list(inverse)
        self.ntensors = len(parts)
        for name, part in zip(self._names(), parts, strict=True):
            if isinstance(original, Parameter):
                self.register_parameter(name, Parameter(part, original.requires_grad))
            else:
                self.register_buffer(name, part)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    @no_grad()
    def _inverted(self, value: Any) -> Any:
        for module in reversed(list(self)):
            try:
                value = module.right_inverse(value) if hasattr(module, "right_inverse") else value
            except NotImplementedError:
                continue
        return value

    @no_grad()
    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that the result is `value`."""
        for module in self:
            if not hasattr(module, "right_inverse"):
                raise RuntimeError(
                    f"cannot assign through {type(module).__name__}: define its right_inverse()"
                )
        inverse = self._inverted(value)
        for name, part in zip(self._names(), [inverse] if self.is_tensor else inverse, strict=True):
            getattr(self, name).data = part

    def forward(self) -> Tensor:
        first, *rest = self
        value: Tensor = first(*[getattr(self, name) for name in self._names()])
        for module in rest:
            value = module(value)
        return value


def register_parametrization(
    module: AnyModule, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> AnyModule:
    """From now on, reading `tensor_name` gives `parametrization(tensor)`, whose input is trained.

    The name is that of a parameter or buffer of `module`, which is changed and returned. If the
    parametrization has a `right_inverse(value)`, the tensor keeps its value and can be assigned to.
    Unless `unsafe`, the shape and dtype must stay as they are. A second one applies after the
    first.
    """
    original = getattr(module, tensor_name, None)
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            _check_alike(original, parametrization(original))
        module.parametrizations[tensor_name].append(parametrization)
        return module
    if module._table_of(tensor_name) == "_modules" or not (
        module._table_of(tensor_name) and isinstance(original, Tensor)
    ):
        raise ValueError(
            f"register_parametrization: {type(module).__name__} has no parameter or buffer "
            f"{tensor_name!r}"
        )
    assert original is not None
    functions = ParametrizationList([parametrization], original, unsafe)
    if not unsafe:
        _check_alike(original, functions())
    if functions.is_tensor:  # the same object, so that ties and optimizers hold
        original.data, functions.original = functions.original.detach(), original
    delattr(module, tensor_name)
    plain = type_before_parametrizations(module)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    _give_class(module, plain)
    return module


def _check_alike(before: Any, after: Any) -> None:
    if not isinstance(after, Tensor) or (after.shape, after.dtype) != (before.shape, before.dtype):
        raise ValueError(
            f"register_parametrization: the result must be a {before.dtype.name} tensor of shape "
            f"{list(before.shape)}, like the original; unsafe=True allows any other"
        )


def remove_parametrizations(
    module: AnyModule, tensor_name: str, leave_parametrized: bool = True
) -> AnyModule:
    """Make `tensor_name` a plain tensor again, and return `module`.

    It keeps its present value, or with `leave_parametrized=False` gets that of its original, of
    which there must then be only one.
    """
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {tensor_name!r} is not parametrized")
    functions, plain = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if not (functions.is_tensor or leave_parametrized):
        raise ValueError(
            f"remove_parametrizations: {tensor_name!r} has several originals, so it needs "
            "leave_parametrized=True"
        )
    tensor = functions.original if functions.is_tensor else functions.original0
    if leave_parametrized:
        value = functions().detach()
        if functions.is_tensor:
            tensor.data = value
        else:
            is_trained = isinstance(tensor, Parameter)
            tensor = Parameter(value, tensor.requires_grad) if is_trained else value
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
    _give_class(module, plain)
    if isinstance(tensor, Parameter):
        module.register_parameter(tensor_name, tensor)
    else:
        module.register_buffer(tensor_name, tensor)
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether `module`'s tensor `tensor_name` has a parametrization; with None, whether any has."""
    table = getattr(module, "parametrizations", None)
    return isinstance(table, ModuleDict) and (tensor_name is None or tensor_name in table)


def type_before_parametrizations(module: Module) -> type[Module]:
    """The class that `module` was made with."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


@contextmanager
def cached() -> Iterator[None]:
    """Within the block, each parametrized tensor is computed only once."""
    outer = _cache.get()
    token = _cache.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)


def _give_class(module: Module, plain: type[Module]) -> None:
    """A property needs a class. Each change makes a new one, since copies share the old."""
    if not is_parametrized(module):
        module.__class__ = plain
        return
    members: dict[str, Any] = {"__reduce_ex__": _refuse_pickle}
    if not hasattr(plain, "__deepcopy__"):  # the default would go through the refusal
        members["__deepcopy__"] = _deepcopy
    for name in module.parametrizations:
        members[name] = property(partial(_read, name), partial(_assign, name))
    module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members)


def _read(name: str, module: Module) -> Any:
    functions, cache = module.parametrizations[name], _cache.get()
    if cache is None:
        return functions()
    if functions not in cache:
        cache[functions] = functions()
    return cache[functions]


def _assign(name: str, module: Module, value: Tensor) -> None:
    module.parametrizations[name].right_inverse(value)


def _deepcopy(module: Module, memo: dict[int, Any]) -> Module:
    twin = memo[id(module)] = object.__new__(type(module))
    state: Any = module.__getstate__()
    twin.__setstate__(copy.deepcopy(state, memo))
    return twin


def _refuse_pickle(module: Module, protocol: int) -> NoReturn:
    raise RuntimeError(f"a {type(module).__name__} cannot be saved whole; save its state_dict()")
