"""Half-precision copies of weights, which a training step keeps and its optimizer writes.

A copy serves only while its weight has the stamp that it had after the program's last run.
Otherwise it is cast again before the run, as all are once the program has captured a CUDA graph of
ctorch's launches. This has never run on a GPU.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

from cupy.cuda import Device, get_current_stream

from ctorch.dispatch import HALF_DTYPES, dtype, float32, registry
from ctorch.plan import Node, Plan, Stamp, Value, note_write, stamp_of
from ctorch_cuda_cupy.generate.tables import Tensors, TensorTable
from ctorch_cuda_cupy.kernels.optimizers import WITH_COPIES
from ctorch_cuda_cupy.plans.program import GraphProgram
from ctorch_cuda_cupy.runtime import captures, memory
from ctorch_cuda_cupy.runtime.arrays import Array, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine

# Of all the weights together. The device reads fewer faster than the host keeps track of them.
_FEWEST_BYTES = 1 << 26


def keep_halves(plan: Plan) -> tuple[Plan, list[int]]:
    """Turn casts of weights into state, which the optimizer updates. Run this on grouped nodes.

    The copies become the plan's last inputs. The list has the position of each one's weight.
    """
    casts = _casts_of_weights(plan)
    copies = {weight: cast.result for weight, cast in casts.items()}
    if not copies or sum(each.nbytes for each in copies) < _FEWEST_BYTES:
        return plan, []
    dropped, updates = set(casts.values()), dict(plan.updates)
    nodes: list[Node] = []
    for node in plan.nodes:
        if node.op in WITH_COPIES and not copies.keys().isdisjoint(node["params"]):
            nodes += _steps_with_copies(node, copies, updates)
        elif node not in dropped:
            nodes.append(node)
    positions = {value: at for at, value in enumerate(plan.inputs)}
    inputs = (*plan.inputs, *copies.values())
    plan = replace(plan, inputs=inputs, nodes=tuple(nodes), updates=updates)
    return plan, [positions[each] for each in copies]


def _casts_of_weights(plan: Plan) -> dict[Value, Node]:
    """For each input that one step alone updates, a loop that does nothing but narrow it."""
    weights = {
        param
        for node in plan.nodes
        if node.op in WITH_COPIES and _is_walked_flat(node)
        for param, result in zip(node["params"], node.results, strict=False)
        if plan.updates.get(param) is result and param.dtype is float32 and param.nbytes
    }
    casts, kept = dict[Value, Node](), plan.kept
    for node in plan.nodes:
        if node.title == "cast" and (weight := node.operands[0]) in weights:
            copy = node.result
            is_alike = copy.spec._replace(dtype=float32) == weight.spec
            if is_alike and copy.dtype in HALF_DTYPES and copy not in kept:
                casts.setdefault(weight, node)
    return casts


def _is_walked_flat(step: Node) -> bool:
    """Whether the optimizer's kernel takes the step: all state lies as its gapless parameter."""
    lists = [step.arguments[at] for at in step.op.mutated if step.op.operands[at] != "steps"]
    return all(
        param.is_dense and state.spec == param.spec
        for states in filter(None, lists)
        for param, state in zip(step["params"], states, strict=True)
    )


def _steps_with_copies(
    step: Node, copies: dict[Value, Value], updates: dict[Value, Value]
) -> Iterator[Node]:
    """A step for each dtype of copy, and one for the other parameters. It adds to `updates`."""
    places: dict[dtype | None, list[int]] = {}
    for place, param in enumerate(step["params"]):
        places.setdefault(copies[param].dtype if param in copies else None, []).append(place)
    count, results = len(step.op.lists), iter(step.results)
    written = [[next(results) for _ in step.arguments[at]] for at in step.op.mutated]
    for half, chosen in places.items():
        lists = [each and [each[at] for at in chosen] for each in step.arguments[:count]]
        made = [each[at] for each in written if each for at in chosen]
        if half is None:
            yield Node(step.op, (*lists, *step.arguments[count:]), tuple(made))
            continue
        old = [copies[param] for param in lists[0]]
        new = [Value(each.spec, each.device) for each in old]
        updates.update(zip(old, new, strict=True))
        yield Node(WITH_COPIES[step.op], (*lists, old, *step.arguments[count:]), (*made, *new))


@lru_cache(maxsize=64)
def _narrowing(sizes: tuple[int, ...], half: dtype, device: int) -> Routine:
    lists = {"weight": Tensors(float32), "copy": Tensors(half, is_read=False, is_written=True)}
    return TensorTable(sizes, lists).each_element("narrow", "copy = weight;", {})


class KeepingProgram(GraphProgram):
    """Supplies its plan's last inputs itself: the copies of those at the positions `weights`."""

    notes_writes = True

    def __init__(self, plan: Plan, weights: Sequence[int]) -> None:
        super().__init__(plan)
        given = plan.inputs[: -len(weights)]
        self._weights = weights
        self._updated = [at for at, value in enumerate(given) if value in plan.updates]
        self._backend = registry.backend_for("cuda")
        self._copies: list[Array] = []
        # By weight, what its copy stands for. A block may hold several weights, hence the address.
        self._sources: dict[int, tuple[Stamp, int]] = {}

    def _run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        with self._adding_copies(inputs) as all_inputs:
            return super()._run(all_inputs)

    def run_timed(
        self, inputs: Sequence[Array]
    ) -> tuple[Sequence[Array], Sequence[tuple[str, str, float]]]:
        with self._lock, Device(self._device):
            self._follow_latest_run()
            with self._adding_copies(inputs) as all_inputs:
                return super().run_timed(all_inputs)

    @contextmanager
    def _adding_copies(self, inputs: Sequence[Array]) -> Iterator[list[Array]]:
        """Around a run. If that fails, no copy is trusted."""
        weights = [inputs[at] for at in self._weights]
        sources, self._sources = self._sources, {}
        captures.note_launch(get_current_stream())
        if captures.has_foreign_graph:
            sources = {}
        is_first = self._addresses is None
        stamps: dict[int, Stamp | None] = {
            at: stamp
            for at, (stamp, address) in sources.items()
            if stamp.is_current and weights[at].pointer == address
        }
        try:
            if stale := [at for at in range(len(weights)) if at not in stamps]:
                stamps |= {at: stamp_of(weights[at], self._backend) for at in stale}
                self._cast(weights, stale)
            yield [*inputs, *self._copies]
            # Another thread's write may have been queued after the run.
            intact = [at for at, stamp in stamps.items() if stamp and stamp.is_current]
        finally:
            note_write([inputs[at] for at in self._updated])
            if self._has_changed_streams:
                memory.hold(self._copies, self._stream)
            if is_first:  # a first step's plan often never runs again
                self._copies = []
        for at in intact if self._copies else ():
            if stamp := stamp_of(weights[at], self._backend):
                self._sources[at] = stamp, weights[at].pointer

    def _cast(self, weights: list[Array], places: list[int]) -> None:
        if not self._copies:
            self._allocate()
        for half in HALF_DTYPES:
            if chosen := [at for at in places if self._copies[at].layout.dtype is half]:
                launch = _narrowing(
                    tuple(weights[at].layout.size for at in chosen), half, self._device
                )
                launch([[weights[at] for at in chosen], [self._copies[at] for at in chosen]])

    def _allocate(self) -> None:
        count = len(self._weights)
        if self._addresses is not None:
            with memory.capture_lock:
                memory.free_unused_blocks()  # a copy that was cut from one would pin all of it
        values = self.plan.inputs[-count:]
        self._copies = [empty(dense(each.shape, each.dtype, each.order)) for each in values]
        if self._addresses is not None:  # so that the graph uses them in place
            self._addresses[-count:] = [each.pointer for each in self._copies]
