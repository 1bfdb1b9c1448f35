"""Small batched, dual and sparse tensors, with just enough rules to try the core's support."""

import ctorch
from ctorch.frontend.calling.redispatch import redispatch
from ctorch.frontend.calling.schema import ViewOperation
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.core.wrappers import Handler, lifted, parts_of


class Batched(Handler):
    """Holds a tensor for each sample, and runs every op once for each."""

    name = "batched"

    def of(self, samples):
        return self.wrap(samples[0].shape, *samples, strides=samples[0].stride())

    def call(self, op, arguments):
        if op.mutated and not self.owns(arguments[0]):
            raise RuntimeError(f"{op.name}: a batch does not fit into a single tensor")
        count = len(parts_of(next(filter(self.owns, containers.tree_iter(arguments)))))
        results = [redispatch(op, *self.sample(arguments, index)) for index in range(count)]
        return containers.tree_map(
            lambda *each: None if each[0] is None else self.of(each), *results
        )

    def sample(self, tree, index):
        return containers.tree_map_only(self.owns, lambda each: parts_of(each)[index], tree)

    def lift(self, like, fresh):
        return self.of([lifted(part, fresh.clone()) for part in parts_of(like)])


def vmap(function):
    def mapped(batch):
        handler = Batched()
        return ctorch.stack(parts_of(function(handler.of(list(batch)))))

    return mapped


class Dual(Handler):
    """Holds a value and its tangent. Ops without a rule here are decomposed."""

    name = "dual"

    def of(self, primal, tangent):
        return self.wrap(primal.shape, primal, tangent, strides=primal.stride())

    def split(self, value):
        if self.owns(value):
            return parts_of(value)
        return value, ctorch.zeros_like(value) if ctorch.is_tensor(value) else 0.0

    def call(self, op, arguments):
        count = len(op.operands)
        if op.lists or op.optional:
            return NotImplemented
        primals, tangents = zip(*map(self.split, arguments[:count]), strict=True)

        def run(*operands):
            return redispatch(op, *operands, *arguments[count:])

        if op.name == "copy_":
            return run(*primals) or run(*tangents)
        if isinstance(op, ViewOperation) or op.name in ("add", "sub", "sum", "cast", "clone"):
            return self.of(run(*primals), run(*tangents))
        if op.name in ("mul", "matmul"):
            tangent = run(tangents[0], primals[1]) + run(primals[0], tangents[1])
            return self.of(run(*primals), tangent)
        if op.name == "tanh":
            result = run(*primals)
            return self.of(result, tangents[0] * (1 - result * result))
        return NotImplemented

    def lift(self, like, fresh):
        primal, tangent = parts_of(like)
        return self.of(lifted(primal, fresh), lifted(tangent, ctorch.zeros_like(fresh)))


def jvp(function, primal, tangent):
    handler = Dual()
    return handler.split(function(handler.of(primal, tangent)))


class Diagonal(Handler):
    """A sparse matrix, of which only the diagonal is stored."""

    name = "diagonal"

    def of(self, values):
        return self.wrap((len(values), len(values)), values)

    def dense(self, matrix):
        return ctorch.diag(parts_of(matrix)[0])

    def call(self, op, arguments):
        if op.mutated:
            self.refuse(op.name)
        if op.name == "mul" and type(arguments[1]) is float:
            return self.of(parts_of(arguments[0])[0] * arguments[1])
        return redispatch(op, *containers.tree_map_only(self.owns, self.dense, arguments))

    def lift(self, like, fresh):
        return fresh


DIAGONAL = Diagonal(level=0)
