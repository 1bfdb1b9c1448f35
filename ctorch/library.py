"""Ops written in Python under PyTorch's protocol. They are called through `ctorch.ops`."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from ctorch._library_schemas import parse
from ctorch.frontend.calling.custom import FunctionCtx, apply_custom
from ctorch.frontend.core.defaults import get_default_device
from ctorch.frontend.core.modes import is_grad_enabled, no_grad
from ctorch.frontend.tensor import Tensor

__all__ = [
    "CustomOpDef",
    "Library",
    "custom_op",
    "define",
    "impl",
    "register_autograd",
    "register_fake",
    "register_kernel",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_DeviceTypes: TypeAlias = str | Sequence[str] | None

_ANY_DEVICE = "default"
# A kernel under this key is made of ops, which give it its gradient.
_COMPOSITE = "compositeimplicitautograd"
_KEYS = {
    "": _COMPOSITE,
    "compositeexplicitautograd": _ANY_DEVICE,
    "autograd": _COMPOSITE,
    "autogradcpu": _COMPOSITE,
}

# By qualified name. An op may get kernels and gradients before it is defined.
_ops: dict[str, CustomOpDef] = {}


class CustomOpDef:
    """An op with a kernel per device type, which autograd treats as one step.

    `custom_op` and `define` make one.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_defined = False
        self._signature: inspect.Signature | None = None
        self._has_own_defaults = False  # whether those are the defaults of a Python function
        self._mutated: dict[str, int] = {}  # the position of each argument that it writes to
        self._kernels: dict[str, Callable[..., Any]] = {}
        # Whether a kernel takes a form of call. Each is held, so that its id stays its own.
        self._accepted: dict[tuple[Any, ...], tuple[Callable[..., Any], bool]] = {}
        self._backward: Callable[..., Any] | None = None
        self._setup_context: Callable[..., Any] | None = None

    def __repr__(self) -> str:
        return f"<CustomOpDef({self.name})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _op_named, (self.name,)

    @property
    def default(self) -> CustomOpDef:
        """The op's default overload, which is the op."""
        return self

    def register_kernel(self, device_types: _DeviceTypes, fn: Any = None, /) -> Any:
        """Run `fn` for tensors on `device_types`, or with None on all others. Also a decorator."""
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        keys = [device_types] if isinstance(device_types, str) else device_types or [_ANY_DEVICE]
        for key in map(str.lower, keys):
            self._kernels[_KEYS.get(key, key)] = fn
        return fn

    def register_fake(self, fn: _Function, /) -> _Function:
        """Run `fn` for tensors on "meta", to give results of the right shapes and dtypes."""
        return self.register_kernel("meta", fn)

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        """Give the op a gradient, as `autograd.Function` does with methods of the same names.

        `setup_context(ctx, inputs, output)` saves what is needed, and its parameters must have
        those names. `backward(ctx, *grads)` gets a gradient for each output, and returns one, or
        None, for each argument. An op that writes to its arguments is refused.
        """
        if self._mutated:
            raise RuntimeError(
                f"{self.name}: an op that writes to its arguments cannot have a gradient; "
                "return new tensors instead"
            )
        self._backward, self._setup_context = backward, setup_context

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given: Collection[str] | None = None
        if self._signature is not None:
            bound = self._signature.bind(*args, **kwargs)
            given = None if self._has_own_defaults else list(bound.arguments)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        written = _tensors(
            args[at] if at < len(args) else kwargs.get(name) for name, at in self._mutated.items()
        )
        tensors = _tensors([*args, *kwargs.values()])
        devices = [each.device.type for each in tensors] or [get_default_device().type]
        device_type = next((each for each in devices if each != "cpu"), "cpu")
        kernel = self._kernels.get(device_type) or self._kernels.get(_ANY_DEVICE)
        is_recorded = is_grad_enabled() and any(each.requires_grad for each in tensors)
        if _COMPOSITE in self._kernels and (not kernel or (is_recorded and not self._backward)):
            return self._sparing(self._kernels[_COMPOSITE], given)(*args, **kwargs)
        if kernel is None:
            raise NotImplementedError(
                f"{self.name}: no kernel for {device_type!r}; add one with register_kernel"
            )
        if is_grad_enabled() and any(each.requires_grad for each in written):
            raise RuntimeError(f"{self.name}: cannot write to a tensor that requires grad")
        if any(each.requires_grad for each in _tensors(kwargs.values())) and is_recorded:
            raise NotImplementedError(f"{self.name}: pass tensors that require grad by position")
        for each in written:  # the kernel may write through NumPy, which counts no versions
            each._version_counter[0] += 1
        kernel = self._sparing(kernel, given)
        if is_recorded:
            return self._record(kernel, args, kwargs)
        with no_grad():
            return kernel(*args, **kwargs)

    def _sparing(
        self, kernel: Callable[..., Any], given: Collection[str] | None
    ) -> Callable[..., Any]:
        """`kernel`, less the defaults after the `given` arguments if it can do without them."""
        if given is None or self._signature is None:
            return kernel
        names = list(self._signature.parameters)
        if len(given) == len(names):
            return kernel

        def call(*args: Any, **kwargs: Any) -> Any:
            count = max((at + 1 for at in range(len(args)) if names[at] in given), default=0)
            keywords = {name: value for name, value in kwargs.items() if name in given}
            form = id(kernel), count, *keywords
            if form not in self._accepted:
                self._accepted[form] = kernel, _accepts(kernel, count, keywords)
            if not self._accepted[form][1]:
                count, keywords = len(args), kwargs
            return kernel(*args[:count], **keywords)

        return call

    def _record(
        self, kernel: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Call `kernel` as one node, whose edges reach the tensors inside lists too."""
        # Only lengths are kept, since the node must not keep the tensors alive.
        inputs, outputs, kind = _lengths(args), [], []

        def forward(ctx: FunctionCtx, *_: Any) -> tuple[Any, ...]:
            output = kernel(*args, **kwargs)
            needs = _regroup(ctx.needs_input_grad, inputs)
            ctx.needs_input_grad = tuple(needs)
            if self._setup_context is not None:
                extra = {"keyword_only_inputs": kwargs} if kwargs else {}
                self._setup_context(ctx=ctx, inputs=args, output=output, **extra)
            kind.append(isinstance(output, tuple))
            results = output if kind[0] else (output,)
            outputs.extend(_lengths(results))
            return _spread(results, outputs)

        def backward(ctx: FunctionCtx, *grads: Any) -> tuple[Any, ...]:
            if self._backward is None:
                raise RuntimeError(f"{self.name} has no gradient; give it one by register_autograd")
            found = self._backward(ctx, *_regroup(grads, outputs))
            return _spread(found if isinstance(found, tuple) else (found,), inputs)

        flat = apply_custom(self.name, _spread(args, inputs), forward, backward, exact=False)
        results = _regroup(flat, outputs)
        return tuple(results) if kind[0] else results[0]


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    values = list(values)
    return [each for each in _spread(values, _lengths(values)) if isinstance(each, Tensor)]


def _accepts(kernel: Callable[..., Any], count: int, keywords: dict[str, Any]) -> bool:
    try:
        inspect.signature(kernel).bind(*range(count), **keywords)
    except (TypeError, ValueError):  # it needs more, or does not say
        return False
    return True


def _lengths(values: Sequence[Any]) -> list[int | None]:
    """The length of each list of tensors among `values`, and None for anything else."""
    return [
        len(each)
        if isinstance(each, list | tuple) and any(isinstance(item, Tensor) for item in each)
        else None
        for each in values
    ]


def _spread(values: Sequence[Any], lengths: Sequence[int | None]) -> tuple[Any, ...]:
    flat: list[Any] = []
    for value, length in zip(values, lengths, strict=False):
        flat += [value] if length is None else value or [None] * length
    return tuple(flat)


def _regroup(flat: Sequence[Any], lengths: Sequence[int | None]) -> list[Any]:
    rest = iter(flat)
    return [next(rest) if n is None else [next(rest) for _ in range(n)] for n in lengths]


def _op_named(op: str | CustomOpDef) -> CustomOpDef:
    if isinstance(op, CustomOpDef):
        return op
    if not re.fullmatch(r"\w+::[\w.]+", op):
        raise ValueError(f"the name of an op must be like 'mylib::my_op', got {op!r}")
    return _ops.setdefault(op, CustomOpDef(op))


def custom_op(
    name: str,
    fn: Callable[..., Any] | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: _DeviceTypes = None,
    schema: str | None = None,
) -> Any:
    """Make the function `fn` the op `name`, such as "mylib::my_op". Also a decorator.

    `mutates_args` names the arguments that it writes to. `device_types` are those that it serves,
    by default all. Its parameters are its schema, so `schema` only repeats them.
    """
    if fn is None:
        return functools.partial(
            custom_op, name, mutates_args=mutates_args, device_types=device_types
        )
    signature = inspect.signature(fn)
    mutated = list(signature.parameters if mutates_args == "unknown" else mutates_args)
    if unknown := set(mutated) - set(signature.parameters):
        raise ValueError(f"custom_op: mutates_args names {sorted(unknown)}, which {name} lacks")
    op = _op_named(name)
    if op.is_defined:  # as when a notebook's cell runs again
        op = _ops[name] = CustomOpDef(name)
    op.is_defined, op._signature, op._has_own_defaults = True, signature, True
    op._mutated = {each: at for at, each in enumerate(signature.parameters) if each in mutated}
    op.register_kernel(device_types, fn)
    return op


def define(qualname: str, schema: str, *, lib: Library | None = None, tags: Any = ()) -> None:
    """Declare the op `qualname`, such as "mylib::my_op", to which `impl` then gives kernels.

    `schema`, such as "(Tensor x, Tensor(a!) y) -> ()", marks with "!" the arguments that the op
    writes to, and gives the defaults of those that a kernel has none for. `lib` and `tags` change
    nothing: the op lasts as long as the process.
    """
    op = _op_named(qualname)
    op._signature, op._mutated = parse(schema)
    op.is_defined = True


def register_kernel(
    op: str | CustomOpDef,
    device_types: _DeviceTypes,
    func: Callable[..., Any] | None = None,
    *,
    lib: Library | None = None,
) -> Any:
    """Run `func` as `op`, which is an op or its name, for tensors on `device_types`.

    Those are one name such as "cpu", several, or None for every type that has no kernel of its own.
    Without `func` this is a decorator. `lib` changes nothing, as in `define`.
    """
    return _op_named(op).register_kernel(device_types, func)


impl = register_kernel


def register_fake(
    op: str | CustomOpDef, func: Callable[..., Any] | None = None, *, lib: Library | None = None
) -> Any:
    """Run `func` as `op` for tensors on "meta", to give results of the right shapes and dtypes.

    The arguments are those of `register_kernel`.
    """
    return register_kernel(op, "meta", func)


def register_autograd(
    op: str | CustomOpDef,
    backward: Callable[..., Any],
    *,
    setup_context: Callable[..., Any] | None = None,
    lib: Library | None = None,
) -> None:
    """`CustomOpDef.register_autograd`, for an op or its name. `lib` changes nothing."""
    _op_named(op).register_autograd(backward, setup_context=setup_context)


class Library:
    """Defines and implements ops in the namespace `ns`, by default for `dispatch_key`.

    Every `kind`, such as "DEF" or "IMPL", can do both. A kernel with no key serves every device,
    and gets its gradient from the ops that it calls. The namespace "aten" is refused.
    """

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if ns == "aten":
            raise NotImplementedError("Library: a ctorch plugin replaces built-in kernels")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key

    def define(self, schema: str, alias_analysis: str = "", *, tags: Any = ()) -> str:
        """Declare an op by a `schema` like "my_op(Tensor x) -> Tensor", and return its name.

        The rest is as for `define`. `alias_analysis` and `tags` change nothing.
        """
        name = schema.partition("(")[0].strip()
        define(f"{self.ns}::{name}", schema)
        return name

    def impl(
        self, op_name: str | CustomOpDef, fn: Callable[..., Any], dispatch_key: str = ""
    ) -> None:
        """Make `fn` the op's kernel for `dispatch_key`, such as "CPU"."""
        is_bare = isinstance(op_name, str) and "::" not in op_name
        op = f"{self.ns}::{op_name}" if is_bare else op_name
        register_kernel(op, dispatch_key or self.dispatch_key, fn)
