"""The base class of layers and models."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar, cast

from ctorch.dispatch import dtype as DType
from ctorch.dispatch import dtypes
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.autograd.tracking import RemovableHandle
from ctorch.frontend.autograd.used_rows import note_zeroed
from ctorch.frontend.core.foreign import framework_of, refuse_foreign_tensors, type_name
from ctorch.frontend.core.memory_formats import memory_format as MemoryFormat
from ctorch.frontend.core.memory_formats import preserve_format
from ctorch.frontend.ops.conversion import parse_destination
from ctorch.frontend.ops.creation import empty_like
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.sharing import share
from ctorch.nn.modules import _hook_tables, _loading, _state
from ctorch.nn.modules._global_hooks import (
    GLOBAL_HOOKS,
    after_registration_hooks,
    register_module_buffer_registration_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from ctorch.nn.modules._hook_tables import listed, register
from ctorch.nn.modules._hooks import call_with_hooks
from ctorch.nn.modules._printing import outline
from ctorch.nn.parameter import Buffer, Parameter

__all__ = [
    "Module",
    "register_module_buffer_registration_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]

Member = TypeVar("Member")
TensorType: TypeAlias = type[Tensor]  # in `Module`, the name `type` is a method

_TABLES = ("_parameters", "_buffers", "_modules")


class Module:
    """A function with state. Assign parameters and other modules to it, and define `forward`.

    Parameters, buffers and children share one namespace. Traversal, conversion, the training
    flag and the state all recurse into the children.
    """

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]
    # A state records this for each module, so that a later class can convert what it loads.
    _version: int = 1
    # Names that a state may lack, because older weight files do. They count as missing only in a
    # state that records this version.
    _optional_state: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        vars(self).update({table: {} for table in _TABLES})
        vars(self).update(training=True, _non_persistent_buffers_set=set())
        _hook_tables.add_tables(self)

    # Calling

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if (
                self._forward_hooks
                or self._forward_pre_hooks
                or self._backward_hooks
                or self._backward_pre_hooks
                or GLOBAL_HOOKS
            ):
                return call_with_hooks(self, args, kwargs)
            return self.forward(*args, **kwargs)
        except Exception:
            if _is_built_in_layer(self):  # a user's module may take foreign tensors on purpose
                refuse_foreign_tensors(type(self).__name__, *args, *kwargs.values())
            raise

    if TYPE_CHECKING:
        forward: Callable[..., Any]
    else:

        def forward(self, *args, **kwargs):
            """Compute the output. Call the module itself, not this method, so that hooks run."""
            raise NotImplementedError(f"{type(self).__name__} cannot be called: define forward()")

    def compile(self, **settings: Any) -> None:
        """Compile `forward` in place. The settings are those of `ctorch.compile`."""
        import ctorch  # plans are built on modules

        self.forward = ctorch.compile(self.forward, **settings)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return new arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and returns None or the new pair. As
        for the other hooks, `prepend` runs it before this module's earlier ones, and `remove()` on
        the result takes it off.
        """
        return register(self, "_forward_pre_hooks", hook, prepend, with_kwargs=with_kwargs)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return a new output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it also
        runs if `forward` raises. `prepend` runs it before this module's earlier hooks.
        """
        flags = {"with_kwargs": with_kwargs, "always_called": always_call}
        return register(self, "_forward_hooks", hook, prepend, **flags)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_output)` in backward. It may return a new `grad_output`.

        `grad_output` is a tuple with the gradient of each output. `prepend` runs the hook before
        this module's earlier ones.
        """
        return register(self, "_backward_pre_hooks", hook, prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` in backward. It may return `grad_input`.

        The two are tuples with the gradient of each positional argument and of each output, or None
        where there is none. `prepend` runs the hook before this module's earlier ones.
        """
        return register(self, "_backward_hooks", hook, prepend)

    # Members

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add `param` as the attribute `name`, which cannot hold a dot. None reserves the name."""
        if isinstance(param, Parameter) and not param.is_leaf:
            raise ValueError(f"parameter {name!r} must be a leaf; wrap it in a new Parameter")
        self._register("_parameters", Parameter, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add `tensor` as the attribute `name`: state that is moved and saved, but not trained.

        Only a `persistent` buffer is in `state_dict`. None reserves the name.
        """
        self._register("_buffers", Tensor, name, tensor)
        self._non_persistent_buffers_set -= {name}
        if not persistent:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add `module` as the child `name`, which cannot hold a dot. None reserves the name."""
        self._register("_modules", Module, name, module)

    register_module = add_module

    def _register(self, table: str, kind: type, name: str, member: object) -> None:
        owner = type(self).__name__
        if table not in vars(self):
            raise AttributeError(f"{owner}: call super().__init__() before adding {name!r}")
        if not isinstance(name, str):
            raise TypeError(f"{owner}: a member's name must be a string, got {name!r}")
        if not name or "." in name:
            raise KeyError(f"{owner}: a member's name cannot be empty or hold a dot, got {name!r}")
        if name not in vars(self)[table] and hasattr(self, name):
            raise KeyError(f"{owner}: attribute {name!r} already exists; choose another name")
        if not (member is None or isinstance(member, kind)):
            _refuse_pytorch_member(self, name, member)
            found = (
                f"the class {member.__name__}" if isinstance(member, type) else type_name(member)
            )
            raise TypeError(f"{owner}: {name!r} takes a {kind.__name__} or None, got {found}")
        _store(self, table, name, member)

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        for table in _TABLES:
            members = attributes.get(table, ())
            if name in members:
                return members[name]
        if (
            name in _hook_tables.TABLES
        ):  # a subclass's own `__setstate__` may have read an older file
            _hook_tables.add_tables(self)
            return attributes[name]
        hint = "" if "_modules" in attributes else "; call super().__init__() first"
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}")

    def __dir__(self) -> list[str]:
        members = (name for table in _TABLES for name in getattr(self, table))
        return sorted({*super().__dir__(), *(name for name in members if not name[0].isdigit())})

    def __setattr__(self, name: str, value: Any) -> None:
        home = self._table_of(name)
        table = home
        if isinstance(value, Parameter):
            table = "_parameters"
        elif isinstance(value, Module) and home != "_parameters":
            table = "_modules"
        elif isinstance(value, Buffer) and home in (None, "_buffers"):
            table = "_buffers"
        if table is None:
            _refuse_pytorch_member(self, name, value)
            object.__setattr__(self, name, value)
            return
        if home not in (None, table):
            delattr(self, name)
        vars(self).pop(name, None)
        if table == "_parameters":
            self.register_parameter(name, value)
        elif isinstance(value, Module) and table == "_modules" and table in vars(self):
            _store(self, table, name, value)  # asking for the name could recurse in a wrapper
        elif table == "_modules":
            self.add_module(name, value)
        elif isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        else:
            self._register(table, Tensor, name, value)

    def __delattr__(self, name: str) -> None:
        table = self._table_of(name)
        if table is None:
            object.__delattr__(self, name)
        else:
            del getattr(self, table)[name]
            self._non_persistent_buffers_set.discard(name)

    def _table_of(self, name: str) -> str | None:
        for table in _TABLES:
            if name in vars(self).get(table, ()):
                return table
        return None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _hook_tables.add_tables(self)
        for table in _TABLES:  # release 0.1 saved each member as an attribute too
            for name in state.get(table, ()):
                vars(self).pop(name, None)

    def get_submodule(self, target: str) -> Module:
        """The module at the dotted path `target`, as "layers.0". The empty path is this module."""
        return self._at(target, Module) if target else self

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at the dotted path `target`. With `strict`, one must be there already."""
        path, _, name = target.rpartition(".")
        if not name or not isinstance(module, Module):
            raise ValueError(
                f"set_submodule: needs a path and a Module, got {target!r} and "
                f"{type(module).__name__}"
            )
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at the dotted path `target`, such as "layers.0.weight"."""
        return self._at(target, Parameter)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at the dotted path `target`, such as "norm.running_mean"."""
        path, _, name = target.rpartition(".")
        if name not in self.get_submodule(path)._buffers:
            raise AttributeError(f"get_buffer: {target!r} is not a buffer; see named_buffers()")
        return self._at(target, Tensor)

    def _at(self, path: str, kind: type[Member]) -> Member:
        parent, _, name = path.rpartition(".")
        member = getattr(self.get_submodule(parent), name)
        if not isinstance(member, kind):
            raise AttributeError(f"{path!r} is a {type(member).__name__}, not a {kind.__name__}")
        return member

    # Traversal

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Iterate over the direct children with their names, giving each child once."""
        return _present(self._modules.items(), remove_duplicate=True)

    def children(self) -> Iterator[Module]:
        """Iterate over the direct children, giving each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Iterate over this module and its descendants with their paths, which start with `prefix`.

        A shared module comes once, or with `remove_duplicate=False` under each of its paths.
        Modules in the set `memo` are skipped, with their descendants.
        """
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _state.joined(prefix, name), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        """Iterate over this module and all its descendants."""
        return (module for _, module in self.named_modules())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Iterate over the parameters with their paths, and with `recurse` the descendants' too.

        A `prefix` is joined to each path with a dot. A shared parameter comes under its first path,
        or with `remove_duplicate=False` under each.
        """
        return _present(self._entries("_parameters", prefix, recurse), remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Iterate over the parameters, and with `recurse` over the descendants' too."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Iterate over the buffers with their paths. The arguments are `named_parameters`'s."""
        return _present(self._entries("_buffers", prefix, recurse), remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Iterate over the buffers, and with `recurse` over the descendants' too."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _entries(self, table: str, prefix: str, recurse: bool) -> Iterator[tuple[str, Any]]:
        for path, module in (
            self.named_modules(None, prefix, False) if recurse else [(prefix, self)]
        ):
            for name, member in vars(module)[table].items():
                yield _state.joined(path, name), member

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every descendant and on this module, children first. Returns this module."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        """Choose between training and evaluation, as dropout and batch norm see it.

        `mode=False` is `eval()`. It applies to the children too, and returns this module.
        """
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode must be True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Switch to evaluation mode. Gradients are still recorded; `no_grad` stops that."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set whether every parameter requires grad."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or with `set_to_none=False` fill them with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter._grad = None
            elif parameter._grad is not None:
                parameter._grad.detach_().zero_()
                note_zeroed(parameter)

    # State

    def state_dict(
        self,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Any]:
        """The live parameters and persistent buffers by path; detached, unless `keep_vars`.

        The entries go into the dict `destination` if one is given, and `prefix` is put before each
        key as it is. A class that defines `get_extra_state()` and `set_extra_state(state)` adds an
        entry.
        """
        state: Any = destination
        if state is None:
            state = OrderedDict()
            state._metadata = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(state, "_metadata"):
            state._metadata[prefix[:-1]] = metadata
        for function in list(self._state_dict_pre_hooks.values()):
            function(self, prefix, keep_vars)
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for function, may_replace in listed(self, "_state_dict_hooks", "may_replace"):
            replacement = function(self, state, prefix, metadata)
            if replacement is not None and not may_replace:
                raise RuntimeError("state_dict: a post-hook must edit the state and return None")
            state = state if replacement is None else replacement
        return cast(dict[str, Any], state)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _loading.IncompatibleKeys:
        """Copy a state into this module's tensors, or with `assign` put its tensors in their place.

        If it does not fit, the error names every mismatch and nothing changes. Any one path of a
        shared tensor is enough to load it.

        With `strict=False`, names may be missing or unexpected, and the result lists them.
        """
        return _loading.load(self, state_dict, strict, assign)

    def state_aliases(self) -> dict[str, str]:
        """Maps the further paths of each shared tensor to its alphabetically first one."""
        return _state.aliases(self)

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before this module's state is listed."""
        return register(self, "_state_dict_pre_hooks", hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which may edit the state."""
        return register(self, "_state_dict_hooks", hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, ...)`, which may edit the state, before loading.

        The other arguments are `local_metadata`, `strict`, and the lists of missing keys,
        unexpected keys and errors.
        """
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading. It may edit the two lists."""
        return register(self, "_load_state_dict_post_hooks", hook)

    # Model code written for PyTorch calls or overrides the next four, despite their underscores.

    def _register_state_dict_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return register(self, "_state_dict_hooks", hook, may_replace=True)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], with_module: bool = False
    ) -> RemovableHandle:
        flags = {"with_module": with_module}
        return register(self, "_load_state_dict_pre_hooks", hook, **flags)

    _save_to_state_dict = _state.save_own

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        keys = (missing_keys, unexpected_keys) if strict else ([], [])
        own = _loading.Load(_loading.ASSIGN in local_metadata, *keys, error_msgs)
        own.check(self, state_dict, prefix, local_metadata)
        own.write()

    def _loads_itself(self) -> bool:
        return type(self)._load_from_state_dict is not Module._load_from_state_dict

    # Printing

    def extra_repr(self) -> str:
        """Return the text that `repr` shows for this module's settings."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        children = ((name, repr(child)) for name, child in self._modules.items())
        return outline(self._get_name(), self.extra_repr(), children)

    # Conversions. These come last, because their names hide the builtins.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. A parameter stays the same object, so ties and optimizers hold."""
        _state.convert(self.modules() if recurse else [self], fn)
        return self

    def to(
        self,
        *arguments: Any,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        memory_format: MemoryFormat = preserve_format,
    ) -> Self:
        """Move or convert this module in place, and return it.

        Give a device, a dtype, both, or a tensor that has both. `dtype` applies to floats, and if
        it is complex, also to complex tensors; an integer one is refused. `memory_format` applies
        to 4-D tensors. `non_blocking` is a speed hint.
        """
        where, element, _ = parse_destination("Module.to", arguments, device, dtype)
        if element is not None and not element.is_differentiable:
            raise TypeError(
                f"Module.to: takes only floating-point or complex dtypes, got {element.name}"
            )
        kinds = range(dtypes.FLOATING, element.kind + 1) if element else ()
        return self._apply(
            lambda tensor: tensor.to(
                device=where,
                dtype=element if tensor.dtype.kind in kinds else None,
                memory_format=memory_format if tensor.ndim == 4 else preserve_format,
            )
        )

    def to_empty(self, *, device: DeviceLike | None, recurse: bool = True) -> Self:
        """Move this module to `device` without its values, as from "meta".

        Its tensors then hold arbitrary values. Without `recurse`, the children stay as they are.
        """
        return self._apply(lambda tensor: empty_like(tensor, device=device), recurse)

    def share_memory(self) -> Self:
        """Move this module's tensors and gradients to memory that other processes can map."""
        tensors = [*self.parameters(), *self.buffers()]
        share(tensors + [each._grad for each in tensors if each._grad is not None])
        return self

    def cpu(self) -> Self:
        """Move this module to host memory."""
        return self._apply(Tensor.cpu)

    def cuda(self, device: DeviceLike | int | None = None) -> Self:
        """Move this module to the CUDA `device`, or that index; by default the current one."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def bfloat16(self) -> Self:
        """Convert this module's floats to bfloat16."""
        return self.to(dtypes.bfloat16)

    def half(self) -> Self:
        """Convert this module's floats to float16."""
        return self.to(dtypes.float16)

    def float(self) -> Self:
        """Convert this module's floats to float32."""
        return self.to(dtypes.float32)

    def type(self, dst_type: DType | str | TensorType) -> Self:
        """Convert every parameter and buffer, integers included, with `Tensor.type(dst_type)`."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def double(self) -> Self:
        """Convert this module's floats to float64."""
        return self.to(dtypes.float64)


def _store(owner: Module, table: str, name: str, member: object) -> None:
    if GLOBAL_HOOKS and (member is not None or table != "_parameters"):
        member = after_registration_hooks(owner, table, name, member)
    getattr(owner, table)[name] = member


def _is_built_in_layer(module: Module) -> bool:
    home = getattr(module.forward, "__module__", None) or ""
    return home.startswith("ctorch.nn.modules.") and home != "ctorch.nn.modules.container"


def _refuse_pytorch_member(owner: Module, name: str, value: object) -> None:
    """Raise for a layer or trainable tensor of PyTorch, which `owner` would not train or save."""
    if framework_of(value) != "PyTorch":
        return
    if type(value).__name__ == "Parameter" or getattr(value, "requires_grad", False):
        way_out = "Use ctorch.nn.Parameter(ctorch.tensor(...))"
    elif hasattr(value, "named_parameters"):
        way_out = "Build the layer with ctorch.nn"
    else:
        return
    raise TypeError(
        f"{type(owner).__name__}: {name!r} is PyTorch's {type(value).__name__}, which ctorch would "
        f"not train, move or save. {way_out}; or, to only hold on to it, put it in a list"
    )


def _present(
    entries: Iterable[tuple[str, Member | None]], remove_duplicate: bool
) -> Iterator[tuple[str, Member]]:
    seen = set()
    for name, member in entries:
        if member is not None and id(member) not in seen:
            if remove_duplicate:
                seen.add(id(member))
            yield name, member
