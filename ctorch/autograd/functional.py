"""Derivatives of a function of tensors. `ctorch.func` has the same as transforms that nest.

Here `inputs` is a tensor or a tuple of them. The results can be differentiated in turn only with
`create_graph`. With `strict`, an output that does not depend on some input is an error.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ctorch.frontend.autograd import differentiate
from ctorch.frontend.core.modes import set_grad_enabled
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.ops.creation import ones_like
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.transforms import jacobians, reverse

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Function = Callable[..., Any]


def _of_one_argument(caller: str, func: Function, strict: bool) -> Function:
    def run(inputs: Any) -> Any:
        arguments = inputs if isinstance(inputs, tuple) else (inputs,)
        outputs = func(*arguments)
        for output in containers.tree_leaves(outputs) if strict else ():
            if not output.requires_grad or any(
                each is None
                for each in differentiate.grad(
                    output.sum(), arguments, None, True, allow_unused=True
                )
            ):
                raise RuntimeError(f"{caller}: an output does not depend on an input; drop strict")
        return outputs

    return run


def _vector(caller: str, v: Any, like: Any) -> Any:
    """`v`, which may be left out where there is only one number."""
    if v is not None:
        return v
    if sum(each.numel() for each in containers.tree_leaves(like)) != 1:
        raise RuntimeError(f"{caller}: v may be left out only where it would have one element")
    return containers.tree_map(ones_like, like)


def vjp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The outputs of `func`, and `v` times its Jacobian, which is shaped like `inputs`.

    `v` is shaped like the outputs, and None stands for 1 where they have one element. The other
    arguments are those of `jacobian`.
    """
    with set_grad_enabled(create_graph):
        outputs, pull_back = reverse.vjp(_of_one_argument("vjp", func, strict), inputs)
        return outputs, pull_back(_vector("vjp", v, outputs))[0]


def jvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The outputs of `func`, and its Jacobian times `v`, by differentiating its backward pass.

    `v` is shaped like `inputs`, and None stands for 1 where they have one element. The product is
    shaped like the outputs. The other arguments are those of `jacobian`.
    """
    with set_grad_enabled(create_graph):
        outputs, pull_back = reverse.vjp(_of_one_argument("jvp", func, strict), inputs)
        push_forward = reverse.vjp(pull_back, containers.tree_map(ones_like, outputs))[1]
        return outputs, push_forward((_vector("jvp", v, inputs),))[0]


def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian of `func` at `inputs`, of shape `output.shape + input.shape`.

    `inputs` is a tensor, or a tuple of the arguments. With tuples, `result[i][j]` belongs to output
    i and input j. The result can be differentiated only with `create_graph`. An output that does
    not depend on some input gives zeros, or with `strict` an error.

    `strategy` "reverse-mode" finds a row at a time, or with `vectorize` all in one batch.
    "forward-mode" always finds the columns in one batch, and refuses `strict`.
    """
    if strategy not in ("reverse-mode", "forward-mode") or (strict and strategy == "forward-mode"):
        raise ValueError(f"jacobian: cannot use strategy={strategy!r} with strict={strict}")
    run = _of_one_argument("jacobian", func, strict)
    with set_grad_enabled(create_graph):
        if strategy == "forward-mode":
            return jacobians.jacfwd(run, randomness="same")(inputs)
        return jacobians.jacrev(run, chunk_size=None if vectorize else 1)(inputs)


def _gradient(caller: str, func: Function, strict: bool) -> Function:
    """The gradient of `func` and its value, as a function of the separate inputs."""
    run = _of_one_argument(caller, func, strict)

    def total(inputs: Any) -> tuple[Tensor, Tensor]:
        output = run(inputs)
        if not isinstance(output, Tensor) or output.numel() != 1:
            raise RuntimeError(f"{caller}: the function must return a tensor of one element")
        return output.sum(), output

    return reverse.grad(total, has_aux=True)


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of `func`, which returns one number, at `inputs`.

    It is the `jacobian` of the gradient, with `outer_jacobian_strategy` as the `strategy` and the
    other arguments as there. For a tuple, `result[i][j]` has the shape of input i followed by that
    of input j.
    """
    gradient = _gradient("hessian", func, strict)

    def first(*values: Tensor) -> Any:
        return gradient(values if isinstance(inputs, tuple) else values[0])[0]

    return jacobian(first, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def vhp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Tensor, Any]:
    """The one number that `func` returns, and `v` times its Hessian.

    `v` and the product are shaped like `inputs`, and None stands for 1 where they have one element.
    The other arguments are those of `jacobian`.
    """
    with set_grad_enabled(create_graph):
        _, pull_back, output = reverse.vjp(_gradient("vhp", func, strict), inputs, has_aux=True)
        return output, pull_back(_vector("vhp", v, inputs))[0]


def hvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Tensor, Any]:
    """The one number that `func` returns, and its Hessian, which is symmetric, times `v`.

    The arguments are those of `vhp`.
    """
    return vhp(func, inputs, v, create_graph, strict)
