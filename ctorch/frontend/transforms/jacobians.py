"""Whole Jacobians and Hessians: a product with each row of the identity, all in one batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ctorch.frontend.core.pytree import containers
from ctorch.frontend.ops.shape.diagonals import eye
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.transforms.batching import vmap
from ctorch.frontend.transforms.forward import jvp
from ctorch.frontend.transforms.levels import split_aux, tensors_of
from ctorch.frontend.transforms.reverse import Argnums, Pullback, of_chosen


def _basis(caller: str, tree: Any) -> Any:
    """`tree` with a batch for each tensor. Each sample has a single 1 among all their elements."""
    tensors, form = tensors_of(caller, "the inputs and outputs", tree)
    _check_real(caller, tensors)
    sizes = [each.numel() for each in tensors]
    pieces = eye(sum(sizes), device=tensors[0].device).split(sizes, 1)
    pairs = zip(pieces, tensors, strict=True)
    return form.unflatten(piece.to(like).reshape(sum(sizes), *like.shape) for piece, like in pairs)


def _check_real(caller: str, tensors: Sequence[Tensor]) -> None:
    if any(each.dtype.is_complex for each in tensors):
        raise RuntimeError(f"{caller}: needs real inputs and outputs; use view_as_real")


def _blocks(rows: Tensor, like: Sequence[Tensor], dim: int) -> list[Tensor]:
    """`rows` cut along the first or last `dim` into a block for each of `like`, in its shape."""
    pieces = rows.split([each.numel() for each in like], dim)
    return [
        piece.reshape(
            (*each.shape, *piece.shape[1:]) if dim == 0 else (*piece.shape[:-1], *each.shape)
        )
        for piece, each in zip(pieces, like, strict=True)
    ]


def jacrev(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `func` for its arguments at `argnums`, in reverse mode.

    It is nested like the outputs and then like the inputs, and each block has the output's
    dimensions first. `chunk_size` bounds how many of its rows are computed at once. With `has_aux`,
    `func` returns `(output, aux)`, and the new function `(jacobian, aux)`.
    """

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = of_chosen("jacrev", func, argnums, args, kwargs)
        pullback = Pullback("jacrev", partial, (chosen,), has_aux)
        (rows,) = vmap(pullback.__call__, chunk_size=chunk_size)(_basis("jacrev", pullback.output))
        outputs, output_form = containers.tree_flatten(pullback.output)
        by_input, input_form = containers.tree_flatten(rows)
        _check_real("jacrev", by_input)
        by_output = zip(*(_blocks(each, outputs, 0) for each in by_input), strict=True)
        result = output_form.unflatten(map(input_form.unflatten, by_output))
        return (result, pullback.aux) if has_aux else result

    return jacobian


def jacfwd(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "error",
) -> Callable[..., Any]:
    """`jacrev` in forward mode, which is cheaper where the inputs are smaller than the outputs.

    `func`, `argnums` and `has_aux` are as for `jacrev`. `randomness` is that of the `vmap` over the
    Jacobian's columns.
    """

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = of_chosen("jacfwd", func, argnums, args, kwargs)

        def column(direction: Any) -> tuple[Any, Any]:
            def run(values: Any) -> tuple[Any, Any]:
                return split_aux("jacfwd", partial(values), has_aux)

            return jvp(run, (chosen,), (direction,), has_aux=True)[1:]

        columns, aux = vmap(column, 0, (-1, None), randomness)(_basis("jacfwd", chosen))
        _check_real("jacfwd", containers.tree_leaves(columns))
        inputs, form = containers.tree_flatten(chosen)
        result = containers.tree_map(lambda x: form.unflatten(_blocks(x, inputs, -1)), columns)
        return (result, aux) if has_aux else result

    return jacobian


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the second derivatives of `func` for its arguments at `argnums`."""
    return jacrev(jacrev(func, argnums), argnums)
