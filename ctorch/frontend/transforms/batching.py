"""`vmap`: running a function of one sample on a whole batch at once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ctorch.dispatch import HostArray
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.core.wrappers import Contents, lifted, parts_of
from ctorch.frontend.ops.random.generator import counter_hooks
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.transforms.batch_rules import Batch, rule_for
from ctorch.frontend.transforms.levels import Level

_RANDOMNESS = ("error", "different", "same")


class Batched(Level):
    """Wraps a tensor whose first dimension runs over `size` samples, and shows one sample."""

    name = "batched"
    holds_samples = True

    def __init__(self, size: int, randomness: str) -> None:
        super().__init__()
        self.size, self.randomness = size, randomness

    def of(self, part: Tensor, *others: Tensor) -> Tensor:
        wrapper = self.wrap(part.shape[1:], part, strides=part.stride()[1:])
        wrapper._version_counter = part._version_counter
        return wrapper

    def call(self, op: Operation, arguments: tuple[Any, ...]) -> Any:
        if op.mutated and op.decomposition is None and not self.owns(arguments[0]):
            raise self.refuse_write(op.name)
        batched: set[int] = set()

        def part(value: Any) -> Any:
            if not self.owns(value):
                return value
            # An object of its own, since the same tensor may also be an operand unbatched.
            (whole,) = parts_of(value)
            whole = whole.view(whole.shape) if any(whole is each for each in arguments) else whole
            batched.add(id(whole))
            return whole

        parts = [list(map(part, each)) if type(each) is list else part(each) for each in arguments]
        named = dict(zip((*op.operands, *op.attributes), parts, strict=True))
        results = rule_for(op)(Batch(op, self.size, batched, named), **named)
        return containers.tree_map_only(Tensor, self.of, results)

    def lift(self, like: Tensor, fresh: Tensor) -> Tensor:
        return self.of(lifted(parts_of(like)[0], fresh.expand(self.size, *fresh.shape).clone()))

    def view_of_part(self, tensor: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
        return self.of(view(parts_of(tensor)[0]))

    def to_host(self, contents: Contents) -> HostArray:
        raise RuntimeError(
            "vmap: a batched tensor has a value for each sample, so it cannot be read, decide a "
            "branch or give a shape. Use ctorch.where, or read it outside vmap"
        )

    def counter_for_draw(self, counter: Tensor) -> Tensor:
        """A batched counter makes a random op draw for each sample."""
        if self.randomness == "error":
            raise RuntimeError(
                "vmap: the function draws random numbers; pass randomness='different' or 'same'"
            )
        return counter if self.randomness == "same" else self.of(counter.expand(self.size))

    def whole(self, output: Any, dim: int | None) -> Any:
        """The samples of `output` along `dim`, or `output` itself if that is None."""
        if dim is None and not self.owns(output):
            return output
        if dim is None or not isinstance(output, Tensor):
            raise ValueError(
                "vmap: an output must be a tensor with an integer in out_dims, or else be the "
                f"same for all samples and have None; got {type(output).__name__} and {dim}"
            )
        part = parts_of(output)[0] if self.owns(output) else output.expand(self.size, *output.shape)
        return part.movedim(0, dim)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """`func`, mapped over dimension `in_dims` of its positional arguments.

    The results have the samples along `out_dims`. Either may be nested like the values, with None
    for one that all samples share. `randomness` says whether random draws are an "error", the
    "same" for all samples or "different". `chunk_size` bounds how many samples run at once.
    """
    if randomness not in _RANDOMNESS:
        raise RuntimeError(f"vmap: randomness must be one of {_RANDOMNESS}, got {randomness!r}")
    if chunk_size is not None and (chunk_size < 1 or randomness == "same"):
        raise ValueError("vmap: chunk_size must be positive, and cannot go with randomness='same'")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        inputs, structure = containers.tree_flatten(args)
        dims = dim_of_each_leaf(
            "in_dims", tuple(in_dims) if type(in_dims) is list else in_dims, args
        )
        batches = {
            at: _batch_first(inputs[at], dim) for at, dim in enumerate(dims) if dim is not None
        }
        sizes = {len(each) for each in batches.values()}
        if len(sizes) != 1:
            raise ValueError(f"vmap: the mapped dimensions must have one size, got {sorted(sizes)}")
        (size,) = sizes

        chunks = []
        for start in range(0, max(size, 1), chunk_size or max(size, 1)):
            level = Batched(min(chunk_size or size, size - start), randomness)
            for at, batch in batches.items():
                inputs[at] = level.of(batch[start : start + level.size] if chunk_size else batch)
            token = counter_hooks.set((*counter_hooks.get(), level.counter_for_draw))
            try:
                with level.entered():
                    returned = func(*structure.unflatten(inputs), **kwargs)
            finally:
                counter_hooks.reset(token)
            outputs, form = containers.tree_flatten(returned)
            is_one = isinstance(returned, Tensor) and type(out_dims) is tuple and len(out_dims) == 1
            places = dim_of_each_leaf("out_dims", out_dims[0] if is_one else out_dims, returned)
            chunks.append(list(map(level.whole, outputs, places)))
        return form.unflatten(
            pieces[0] if dim is None or len(pieces) == 1 else cat(pieces, dim)
            for dim, *pieces in zip(places, *chunks, strict=True)
        )

    return mapped


def dim_of_each_leaf(name: str, dims: Any, tree: Any) -> list[int | None]:
    """`dims` has the upper levels of `tree`, and each of its leaves holds for a whole subtree."""
    given, structure = containers.tree_flatten(dims)
    if not all(dim is None or type(dim) is int for dim in given):
        raise ValueError(f"vmap: {name} must hold integers or None, got {dims!r}")
    try:
        subtrees = structure.flatten_up_to(tree)
    except ValueError as error:
        raise ValueError(f"vmap: {name}={dims!r} is not nested like the values: {error}") from None
    pairs = zip(given, subtrees, strict=True)
    return [dim for dim, subtree in pairs for _ in containers.tree_leaves(subtree)]


def _batch_first(value: Any, dim: int) -> Tensor:
    if not (isinstance(value, Tensor) and -value.ndim <= dim < value.ndim):
        found = f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise ValueError(
            f"vmap: cannot map over dimension {dim} of an input of {found}; give it None in in_dims"
        )
    return value.movedim(dim, 0)
