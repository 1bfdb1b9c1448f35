"""The switches that change how ops run. They belong to a thread, or to an asyncio task."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import (
    TYPE_CHECKING,
    Any,
    NamedTuple,
    NoReturn,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    cast,
    overload,
)

from ctorch.dispatch import dtype
from ctorch.frontend.core.deferral import compiling, live, settle

if TYPE_CHECKING:
    from ctorch.dispatch.registry import Key
    from ctorch.frontend.calling.schema import Operation
    from ctorch.frontend.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# An interceptor is called with (op, arguments, proceed) for each op, below autograd, and returns
# the op's result. `proceed()` runs the op, and `proceed(kernels)` runs it with other kernels.
# `calling.interceptors.intercepting` adds one to those in force.
Interceptor: TypeAlias = Callable[["Operation", tuple[Any, ...], Callable[..., Any]], Any]


class Overrides(NamedTuple):
    """Whose `__torch_function__` is heard: the arguments', and these modes', the last first."""

    of_arguments: bool = True
    modes: tuple[Any, ...] = ()


USUAL_OVERRIDES = Overrides()


@dataclass(slots=True)  # not frozen, which would make each switch four times slower
class Mode:
    """All the switches in one record, so that an op looks up only one. Never change a record."""

    grad: bool = True
    autocast: Mapping[str, dtype] | None = None  # by device type
    interceptor: Interceptor | None = None
    fallbacks: Counter[str] | None = None  # set while missing primitives may run on the host
    overrides: Overrides | None = USUAL_OVERRIDES  # None while no `__torch_function__` is heard

    def with_grad(self, grad: bool) -> Mode:
        return Mode(grad, self.autocast, self.interceptor, self.fallbacks, self.overrides)

    def with_overrides(self, overrides: Overrides | None) -> Mode:
        return Mode(self.grad, self.autocast, self.interceptor, self.fallbacks, overrides)

    def below_autocast(self, grad: bool) -> Mode:
        """For decompositions and gradient rules, which neither autocast nor an override sees."""
        return Mode(grad, None, self.interceptor, self.fallbacks, None)


_mode = ContextVar("ctorch_mode", default=Mode())  # noqa: B039 (the record is never changed)
get_mode, set_mode = _mode.get, _mode.set


@contextmanager
def changed_mode(**fields: Any) -> Iterator[None]:
    """Run a block with some fields of the mode replaced."""
    before = get_mode()
    set_mode(replace(before, **fields))
    try:
        yield
    finally:
        set_mode(replace(get_mode(), **{name: getattr(before, name) for name in fields}))


def call_with(overrides: Overrides | None, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` with `overrides` in force."""
    before = get_mode()
    set_mode(before.with_overrides(overrides))
    try:
        return function(*args, **kwargs)
    finally:
        set_mode(get_mode().with_overrides(before.overrides))


class Capture(Protocol):
    """The events, other than ops, that the frontend reports to a capture in progress."""

    def made_from_data(self, tensor: Tensor) -> None:
        """Note that `tensor` was just made from Python or NumPy data, so it is a constant."""

    def can_read(self, tensor: Tensor) -> bool:
        """Whether the values of `tensor` are known."""

    def check_read(self, tensor: Tensor) -> None:
        """Raise unless the values of `tensor` are known."""

    def refuse(self, cause: str, advice: str) -> NoReturn:
        """Raise an error that ends the capture."""

    def memory_behind(self, tensor: Tensor) -> tuple[Tensor, bool]:
        """The tensor that `tensor` is a view of within the capture, and whether it is an input."""

    def setting(self, settings: MutableMapping[str, Any], name: str, key: Key) -> Tensor:
        """The number `settings[name]`, as a rank-0 tensor that has its value in every run."""

    def note_first_use(self) -> None:
        """Note that an object, such as an optimizer, set up state that a replay would not."""


capturing: ContextVar[Capture | None] = ContextVar("ctorch_capture", default=None)


def is_exporting() -> bool:
    """Whether this code is being exported or captured, outside any compiled function."""
    return capturing.get() is not None and compiling.get() is None


def before_reading(tensor: Tensor) -> None:
    """Get the values of `tensor` ready to leave ctorch. A capture has none, and raises."""
    if capture := capturing.get():
        capture.check_read(tensor)
    if compiled := compiling.get():
        compiled.note_read(tensor)
    if live:
        settle(tensor, writes=True)  # what is handed out may be the memory itself


@contextmanager
def uncaptured() -> Iterator[None]:
    """Run a block's ops at once, even during a capture or the call of a compiled function."""
    unrecorded = changed_mode(interceptor=None) if capturing.get() else nullcontext()
    capture, compiled = capturing.set(None), compiling.set(None)
    try:
        with unrecorded:
            yield
    finally:
        capturing.reset(capture)
        compiling.reset(compiled)


def first_use() -> AbstractContextManager[None]:
    """Run a block that sets up lasting state. A capture skips it, and is then not replayed."""
    if capture := capturing.get():
        capture.note_first_use()
    return uncaptured()


def is_grad_enabled() -> bool:
    """Whether ops are being recorded for gradients."""
    return get_mode().grad


def _switch_grad(enabled: bool) -> bool:
    mode = get_mode()
    set_mode(mode.with_grad(enabled))
    return mode.grad


class _GradSwitch:
    """Turns recording on or off, as a context manager and as a decorator."""

    def __init__(self, enabled: bool = False) -> None:
        self._enabled = enabled
        self._earlier: list[bool] = []

    @overload
    def __new__(cls, function: Function, /) -> Function: ...  # type: ignore[misc]
    @overload
    def __new__(cls, mode: bool = ...) -> Self: ...
    def __new__(cls, mode: Any = None) -> Any:
        # `@no_grad` works without parentheses.
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __enter__(self) -> None:
        self._earlier.append(_switch_grad(self._enabled and not is_inference_mode_enabled()))

    def __exit__(self, *exception: object) -> None:
        _switch_grad(self._earlier.pop())

    def _twin(self) -> _GradSwitch:
        """A switch of its own for each call of a decorated function, which may be in any thread."""
        return _GradSwitch(self._enabled)

    def __call__(self, function: Function) -> Function:
        def run(*args: Any, **kwargs: Any) -> Any:
            with self._twin():
                return function(*args, **kwargs)

        async def run_coroutine(*args: Any, **kwargs: Any) -> Any:
            with self._twin():
                return await function(*args, **kwargs)

        def run_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The mode holds while the generator runs, not while its caller has control.
            generator = function(*args, **kwargs)
            resume, sent = generator.send, None
            while True:
                try:
                    with self._twin():
                        item = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = generator.send, (yield item)
                except BaseException as error:
                    resume, sent = generator.throw, error

        wrapper: Callable[..., Any] = run
        if inspect.isgeneratorfunction(function):
            wrapper = run_generator
        elif inspect.iscoroutinefunction(function):
            wrapper = run_coroutine
        return cast(Function, functools.wraps(function)(wrapper))


class no_grad(_GradSwitch):
    """Record nothing for gradients inside this block or function."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_GradSwitch):
    """Record gradients in this block or function, within `no_grad` but not `inference_mode`."""

    def __init__(self) -> None:
        super().__init__(True)


# For each `inference_mode` block that is open, whether it turned the mode on.
_inferring: ContextVar[tuple[bool, ...]] = ContextVar("ctorch_inferring", default=(False,))


def is_inference_mode_enabled() -> bool:
    """Whether the innermost `inference_mode` block, if there is one, turned that mode on."""
    return _inferring.get()[-1]


def inference_depth() -> int:
    """How many `inference_mode` blocks are open if that mode is on, and otherwise 0."""
    blocks = _inferring.get()
    return len(blocks) - 1 if blocks[-1] else 0


class inference_mode(_GradSwitch):
    """A `no_grad` that `enable_grad` does not lift, and that also drops forward mode's tangents.

    Its results are ordinary tensors. With a false `mode`, it turns recording on instead.
    """

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)

    def __enter__(self) -> None:
        _inferring.set((*_inferring.get(), not self._enabled))
        super().__enter__()

    def __exit__(self, *exception: object) -> None:
        _inferring.set(_inferring.get()[:-1] or (False,))
        super().__exit__()

    def _twin(self) -> _GradSwitch:
        return inference_mode(not self._enabled)


class set_grad_enabled(_GradSwitch):
    """Turn the recording of gradients on if `mode` is true, and otherwise off.

    That holds from now on, or only for a block or function if it is used as one.
    """

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self._earlier:
            super().__enter__()

    def __call__(self, function: Function) -> Function:
        self.__exit__()
        return super().__call__(function)
