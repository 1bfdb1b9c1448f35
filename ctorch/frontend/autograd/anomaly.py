"""Finding the op at which a NaN first appears, and where the program called it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ctorch.frontend.autograd.graph import Node, Origin, Output
from ctorch.frontend.autograd.partial import dense
from ctorch.frontend.core import handles
from ctorch.frontend.core.lines import users_line
from ctorch.frontend.core.modes import call_with

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


@dataclass(frozen=True)
class AnomalyDetector:
    """Notes where each node is recorded, and with `check_nan` whether its result has a NaN."""

    check_nan: bool

    def __call__(self, node: Node, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        has_nan = self.check_nan and any(map(_has_nan, results))
        nan_input = _nan_input(arguments, results) if has_nan else None
        node.attached().origin = Origin(_call_site(), has_nan, nan_input)

    def run(self, node: Node, backward: Callable[[], Sequence[Any]]) -> Sequence[Tensor | None]:
        """Check the gradients that `backward` gives for `node`. Its errors say where that was."""
        try:
            grads = [None if each is None else dense(each) for each in backward()]
        except Exception as error:
            error.add_note(f"The op behind {node.name()} was called {_place(node)}")
            raise
        if self.check_nan:
            _check_gradients(node, grads)
        return grads

    def check_outputs(self, roots: Sequence[Node]) -> None:
        """Raise if an output was NaN, which its gradients need not show."""
        if self.check_nan and (report := _forward_report(roots)):
            raise RuntimeError(f"backward: the output has nan values.{report}")


def _check_gradients(node: Node, grads: Sequence[Tensor | None]) -> None:
    """Raise for a NaN. An infinity is no error, but is followed, since it often ends as one."""
    infinity = None
    if node.hooks is not None:
        infinity, node.hooks.infinity = node.hooks.infinity, None
    for position, (edge, grad) in enumerate(zip(node.edges, grads, strict=False)):
        if edge is None or not _has(grad, lambda each: ~each.isfinite()):
            continue
        if _has_nan(grad):
            cause = f"\nIts gradient had been infinite since {infinity}" if infinity else ""
            raise RuntimeError(
                f"Function '{node.name()}' returned nan values in its {position}th output. Its op "
                f"was called {_place(node)}{cause}{_forward_report([node, *node.edges])}"
            )
        if edge.edges:
            receiver = edge.source if type(edge) is Output else edge
            receiver.attached().infinity = infinity or f"'{node.name()}', called {_place(node)}"


def _nan_input(arguments: Sequence[Any], results: Sequence[Any]) -> str | None:
    """Describe the first argument with a NaN, of those that the op has not written to."""
    written = {id(each._version_counter) for each in results if isinstance(each, handles.Tensor)}
    for position, argument in enumerate(arguments):
        for each in argument if type(argument) is list else (argument,):
            if _has_nan(each) and id(each._version_counter) not in written:
                return f"input {position}, of shape {list(each.shape)}"
    return None


def _has_nan(value: object) -> bool:
    return _has(value, lambda each: each.isnan())


def _has(value: object, test: Callable[[Tensor], Tensor]) -> bool:
    if not (isinstance(value, handles.Tensor) and value._key.backend.holds_values):
        return False
    plain = handles.wrap(value._handle, value._key)
    return bool(call_with(None, lambda: test(plain).any().item()))


def _origin(node: Node) -> Origin | None:
    return node.hooks.origin if node.hooks else None


def _place(node: Node) -> str:
    origin = _origin(node)
    return origin.place if origin else "as a view or a write, or outside detect_anomaly"


def _forward_report(nodes: Sequence[Node | None]) -> str:
    """Name the oldest op from which NaN results lead to `nodes`; empty if there is none."""
    seen, stack, first = set(), list(nodes), None
    nan_input = None
    while stack:
        node = stack.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        origin = _origin(node)
        if origin is None or origin.has_nan:
            stack += node.edges
        if origin and origin.has_nan and (first is None or node.order > first.order):
            first, nan_input = node, origin.nan_input
    if first is None:
        return ""
    cause = f"\nIts {nan_input}, had nan values already" if nan_input else ""
    return (
        f"\nIn the forward pass, the first nan was in the result of the op behind "
        f"'{first.name()}', called {_place(first)}{cause}"
    )


def _call_site() -> str:
    """The innermost module that is running, and the innermost line outside ctorch."""
    modules, frame = [], inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        if code.co_name in ("__call__", "forward") and code.co_argcount:
            owner = frame.f_locals.get(code.co_varnames[0])
            if hasattr(type(owner), "named_modules"):
                modules.append(owner)
        frame = frame.f_back
    line = users_line()
    place = f'at\n  File "{line.file}", line {line.number}\n    {line.text}'
    return f"in {_module_name(modules)}, {place}" if modules else place


def _module_name(running: Sequence[Any]) -> str:
    """The first of the `running` modules, by its path from the last, which is the outermost."""
    path = next((path for path, each in running[-1].named_modules() if each is running[0]), "")
    return f"module '{path}' ({type(running[0]).__name__})" if path else type(running[0]).__name__
