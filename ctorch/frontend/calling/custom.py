"""Recording a function whose gradient the user wrote."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import Shape
from ctorch.dispatch.registry import Key
from ctorch.frontend.autograd.graph import Edges, Node, Output, Saved
from ctorch.frontend.autograd.history import View, node_of
from ctorch.frontend.autograd.observers import announce
from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.calling.mutation import check_fits, check_write, record_write
from ctorch.frontend.core import handles
from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.core.modes import inference_mode, is_grad_enabled, no_grad
from ctorch.frontend.core.wrappers import Handler, handler_of, innermost_handler, parts_of

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Layout = tuple[Shape, Key]


class FunctionCtx:
    """Carries values from a custom `forward` to its `backward`. Any attribute may be set on it."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.input_count = len(needs_input_grad)
        self._tensors: tuple[Tensor | None, ...] = ()
        self._for_forward: tuple[Tensor | None, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep `tensors` for `backward`, which fails if one has been written to by then."""
        for each in tensors:
            if each is not None and not isinstance(each, handles.Tensor):
                raise TypeError(
                    f"save_for_backward: expected tensors, got {type_name(each)}; "
                    "keep other values as attributes of ctx"
                )
        self._tensors = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep `tensors` for `jvp`, which finds them in `saved_tensors`."""
        self._for_forward = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """The tensors that `forward` passed to `save_for_backward`."""
        return self._tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` writes to, and returns."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare outputs that have no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros (the default) or None for an unused output."""
        self._materialize = value


class _CustomNode(Node):
    __slots__ = ("_name", "_function", "_context", "_inputs", "_outputs", "_exact", "result_count")

    is_builtin = False

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        context: FunctionCtx,
        edges: Edges,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        exact: bool,
    ) -> None:
        self._inputs, self._outputs = list(map(_layout, inputs)), list(map(_layout, outputs))
        super().__init__(edges, *next(filter(None, self._outputs)))
        self._name, self._function, self._context, self._exact = name, function, context, exact
        self.result_count = len(outputs)

    def name(self) -> str:
        return self._name

    def release(self) -> None:
        if self.saved:
            self.saved = None

    def backward(self, grad: Any, edges: Edges) -> Sequence[Tensor | None]:
        context = self._context
        grads = grad if type(grad) is list else [grad]
        if context._materialize:
            pairs = zip(grads, self._outputs, strict=True)
            grads = [_zeros(layout) if each is None and layout else each for each, layout in pairs]
        context._tensors = tuple(self.unpack())
        try:
            returned = self._function(context, *grads)
        finally:
            context._tensors = ()
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        count = len(self._inputs)
        if len(results) < count or any(each is not None for each in results[count:]):
            raise RuntimeError(
                f"{self._name}: backward returned {len(results)} gradients for {count} inputs; "
                "return one for each, with None for those that have none"
            )
        for position, layout in enumerate(self._inputs):
            if results[position] is not None:
                self._check(position, results[position], layout)
        return results[:count]

    def _check(self, position: int, grad: Any, layout: Layout | None) -> None:
        subject = f"{self._name}: the gradient for input {position}"
        if not isinstance(grad, handles.Tensor):
            raise TypeError(f"{subject} must be a tensor or None, got {type_name(grad)}")
        if layout is None:
            raise RuntimeError(f"{subject} must be None, because that input is not a tensor")
        if self.edges[position] is None:
            return
        shape, key = layout
        if self._exact:
            fits = _layout(grad) == layout
        else:  # as for built-in ops, the engine undoes broadcasting and promotion
            fits = _broadcasts(shape, grad.shape) and (grad.device is key.device or not grad.ndim)
        if not fits:
            raise RuntimeError(
                f"{subject} has shape {list(grad.shape)}, {grad._key}, but the input has shape "
                f"{list(shape)}, {key}"
            )


def apply_custom(
    name: str,
    inputs: Sequence[Any],
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    *,
    exact: bool,
) -> Any:
    """`forward(ctx, *inputs)`, recorded as one node. `exact` gradients must match their inputs."""
    if handler := innermost_handler(inputs):
        _check_backward_is_reached(name, handler, inputs)
    return record_custom(name, inputs, forward, backward, exact=exact)


def record_custom(
    name: str,
    inputs: Sequence[Any],
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    *,
    exact: bool,
    level: Handler | None = None,
) -> Any:
    """`apply_custom` without its check. The node joins the graph of `level` alone, if given."""
    edges = [
        node_of(each) if (level.owns(each) if level else isinstance(each, handles.Tensor)) else None
        for each in inputs
    ]
    context = FunctionCtx(tuple(edge is not None for edge in edges))
    with no_grad():
        returned = forward(context, *inputs)
    outputs = list(returned) if isinstance(returned, tuple) else [returned]
    to_save, dirty, constant = context._tensors, context._dirty, context._constant
    # Left in the context, they would make a cycle.
    context._tensors = context._for_forward = context._dirty = context._constant = ()
    for tensor in dirty:
        if _position(tensor, inputs) is None or _position(tensor, outputs) is None:
            raise RuntimeError(f"{name}: a tensor marked dirty must be an input, and be returned")
        tensor._version_counter[0] += 1

    node = None
    if is_grad_enabled() and any(edges) and any(map(_layout, outputs)):
        node = _CustomNode(name, backward, context, edges, inputs, outputs, exact)
    differentiable: dict[int, int] = {}  # the position of each such output, by its id
    for position, output in enumerate(outputs):
        if not isinstance(output, handles.Tensor):
            continue
        history: Node | None = None
        if node and output.dtype.is_differentiable and _position(output, constant) is None:
            if (handler := handler_of(output)) and not handler.level:
                handler.refuse(f"the result of {name}")
            history = node if len(outputs) == 1 else Output(node, position, output)
            if _position(output, dirty) is not None or _position(output, inputs) is None:
                differentiable[id(output)] = position
        if _position(output, dirty) is None:
            outputs[position] = _with_history(output, history, inputs)
        elif history is not None:
            check_write(name, output, True)
            record_write(output, history, replaces=not isinstance(output._history, View))
    if node is not None:
        node.saved = [
            None if each is None else Saved(each, differentiable.get(id(each), node_of(each)))
            for each in to_save
        ]
        announce(node, inputs, outputs)
    return tuple(outputs) if isinstance(returned, tuple) else outputs[0]


def _check_backward_is_reached(name: str, handler: Handler, inputs: Sequence[Any]) -> None:
    """The node joins only the innermost wrappers' graph, so no other may need a derivative."""
    for value in inputs:
        # A storage format, whose level is 0, leaves the graph of plain tensors as it is.
        if isinstance(value, handles.Tensor) and (handler.level or handler_of(value)):
            is_own = handler.has_own_graph and handler.owns(value)
            if any(map(is_differentiated, parts_of(value) if is_own else (value,))):
                handler.refuse(name)


def custom_vjp(
    inputs: Tensor | Sequence[Any], forward: Callable[..., Any], backward: Callable[..., Any]
) -> Any:
    """`forward(ctx, *inputs)`, whose gradient is `backward(ctx, *grads)`.

    `ctx` has `save_for_backward`, `saved_tensors`, `needs_input_grad` and `input_count`.
    `backward` returns a gradient or None per input, of that input's shape, dtype and device.
    """
    given = (inputs,) if isinstance(inputs, handles.Tensor) else tuple(inputs)
    return apply_custom("CustomVjpBackward", given, forward, backward, exact=True)


def _with_history(output: Tensor, history: Node | None, inputs: Sequence[Any]) -> Tensor:
    if (handler := handler_of(output)) and handler.has_own_graph:
        # `detach` would also take its parts out of the graphs below.
        result = handles.wrap(output._handle, output._key, output._version_counter)
    else:
        result = output.detach()
    result._history = history
    tensors = (each for each in inputs if isinstance(each, handles.Tensor))
    if history is None or all(
        each._version_counter is not output._version_counter for each in tensors
    ):
        return result
    # A write to an alias of an input would change that input behind its graph's back.
    with inference_mode(False):
        alias = result.view(result.shape)
    step = alias._history
    assert isinstance(step, View)
    step.base_node = step.built = history
    step.refusal = "a custom function returned it as an alias of its input"
    return alias


def _position(tensor: Tensor, values: Sequence[Any]) -> int | None:
    return next((i for i, value in enumerate(values) if value is tensor), None)


def _layout(value: Any) -> Layout | None:
    return (value._handle.shape, value._key) if isinstance(value, handles.Tensor) else None


def _zeros(layout: Layout) -> Tensor:
    shape, key = layout
    return handles.Tensor._from_data(0, key.dtype, key.device).new_zeros(shape)


def _broadcasts(source: Shape, target: Shape) -> bool:
    try:
        check_fits(source, target)
    except RuntimeError:
        return False
    return True
