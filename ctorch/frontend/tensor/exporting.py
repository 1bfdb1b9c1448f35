"""What the public functions add to the ops: `out`, `__torch_function__` and clearer errors.

Methods and operators bind the ops themselves, and so never pay for these.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, cast, overload

from ctorch.frontend.core import handles
from ctorch.frontend.core.foreign import refuse_foreign_tensors, type_name
from ctorch.frontend.core.modes import Function, call_with
from ctorch.frontend.ops.creation import Options
from ctorch.frontend.tensor.outputs import call_into
from ctorch.frontend.tensor.overriding import active_modes, dispatch, may_override, plain_types

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

P = ParamSpec("P")
Result = TypeVar("Result", covariant=True)


class TakingOut(Protocol[P, Result]):
    """A function with one more keyword, `out`, which typing can add only as a second overload."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result: ...
    @overload
    def __call__(
        self, *args: Any, out: Tensor | Sequence[Tensor] | None, **kwargs: Any
    ) -> Result: ...


class Exporter:
    """Makes the public functions of the module called `module`."""

    def __init__(self, module: str) -> None:
        self._module = module

    def op(self, function: Callable[P, Result], name: str = "") -> TakingOut[P, Result]:
        """`function`, which can be overridden and takes `out`. Its own name is the default."""
        return self._export(function, name, takes_out=True)

    def overloaded_op(self, function: Function) -> Function:
        """`op` for a function with overloads, which type checkers would reduce to the first."""
        return self._export(function, "", takes_out=True)

    def function(self, function: Function, name: str = "") -> Function:
        """`function`, which can be overridden but takes no `out`."""
        return self._export(function, name, takes_out=False)

    def constructor(self, function: Function) -> Function:
        """`function`, whose arguments are data. Only a mode can override it."""

        def public(*args: Any, **kwargs: Any) -> Any:
            if active_modes():
                return dispatch(public, function, (), args, kwargs)
            if args and isinstance(args[0], handles.Tensor) and may_override(args[0]):
                return call_with(None, function, *args, **kwargs)
            return function(*args, **kwargs)

        return self._named(public, function, function.__name__, takes_out=False)

    def _export(self, function: Callable[..., Any], name: str, *, takes_out: bool) -> Any:
        name = name or function.__name__

        def implementation(*args: Any, **kwargs: Any) -> Any:
            try:
                if takes_out and "out" in kwargs:
                    return call_into(kwargs.pop("out"), name, function, args, kwargs)
                return function(*args, **kwargs)
            except Exception as error:
                _reword(name, error, (*args, *kwargs.values()))
                raise

        # benchmarks/per_op.py justifies the repetition: Python inlines only a call with no star.
        def public(*args: Any, **kwargs: Any) -> Any:
            try:
                if kwargs:
                    arguments = (*args, *kwargs.values())
                elif len(args) == 2 and type(args[0]) in plain_types:
                    first, second = arguments = args
                    if type(second) in plain_types or not may_override(second):
                        return function(first, second)
                elif len(args) == 1 and type(args[0]) in plain_types:
                    return function(args[0])
                else:
                    arguments = args
                for each in arguments:
                    if type(each) not in plain_types and may_override(each):
                        break
                else:
                    if "out" not in kwargs:
                        return function(*args, **kwargs)
            except Exception as error:
                _reword(name, error, (*args, *kwargs.values()))
                raise
            return dispatch(public, implementation, arguments, args, kwargs)

        return self._named(public, function, name, takes_out=takes_out)

    def _named(
        self, public: Any, function: Callable[..., Any], name: str, *, takes_out: bool
    ) -> Any:
        public.__module__, public.__name__, public.__qualname__ = self._module, name, name
        public.__doc__, public.__annotations__ = function.__doc__, function.__annotations__
        public.__wrapped__ = _Signed(function, takes_out)
        return public


class _Signed:
    """Gives `inspect` a public signature on demand. Making them all would slow the import."""

    def __init__(self, function: Callable[..., Any], takes_out: bool) -> None:
        self.__wrapped__, self._takes_out = function, takes_out

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        return _public_signature(self.__wrapped__, self._takes_out)


def checked(method: Function) -> Function:
    """`method`, with a clear error for an argument that is no tensor, as public functions give.

    It is for methods that read a tensor argument before an op has seen it.
    """

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except Exception as error:
            _reword(method.__name__, error, (*args, *kwargs.values()))
            raise

    return cast("Function", wrapper)


def showing_options(function: Function) -> Function:
    """Make the signature of `function` list the keywords that its `**options` stands for."""
    function.__signature__ = _public_signature(function, False)  # type: ignore[attr-defined]
    return function


def _public_signature(function: Callable[..., Any], takes_out: bool) -> inspect.Signature:
    signature = inspect.signature(function)
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters = dict(signature.parameters)
    positional = [name for name, each in parameters.items() if each.kind < each.VAR_POSITIONAL]
    while positional and positional[-1].startswith("_"):  # these only catch older spellings
        del parameters[positional.pop()]
    if parameters.pop("options", None):
        for name, reference in Options.__annotations__.items():
            annotation = reference.__forward_arg__
            default = False if annotation == "bool" else None
            parameters[name] = keyword(name, default=default, annotation=annotation)
    if takes_out:
        parameters["out"] = keyword(
            "out", default=None, annotation="Tensor | Sequence[Tensor] | None"
        )
    return signature.replace(parameters=sorted(parameters.values(), key=lambda each: each.kind))


def _reword(caller: str, error: Exception, arguments: tuple[Any, ...]) -> None:
    """Raise a clearer error if an argument was no tensor, which ops do not check beforehand."""
    refuse_foreign_tensors(caller, *arguments)
    if not isinstance(error, AttributeError) or isinstance(error.obj, handles.Tensor):
        return
    if any(error.obj is each for each in arguments):
        raise TypeError(
            f"{caller}: expected a tensor, got {type_name(error.obj)}; convert it with "
            "ctorch.tensor()"
        ) from None
