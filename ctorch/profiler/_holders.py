"""A report of what holds the memory of tensors."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ctorch.frontend.autograd.graph import AccumulateGrad, Node, Saved
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.core.heap import instances
from ctorch.frontend.core.text import aligned, size_text
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.optim.optimizer import Optimizer
from ctorch.profiler._blocks import Block, Coverage, block_behind, ledger

_SAVED = "saved by graphs"


class Holding(NamedTuple):
    """`count` blocks of memory on `device`, of `nbytes` in all, with one holder and place."""

    nbytes: int
    count: int  # type: ignore[assignment]
    device: str
    holder: str
    place: str


class KeptGraphs(NamedTuple):
    """`count` similar tensors, whose graphs have saved `nbytes` that no tensor holds."""

    nbytes: int
    count: int  # type: ignore[assignment]
    tensor: str
    place: str


@dataclass(repr=False)
class MemoryReport:
    """What `memory_report` returns, with the largest `rows` and `graphs` first."""

    rows: list[Holding]
    graphs: list[KeptGraphs]
    limit: int

    @property
    def nbytes(self) -> int:
        """The bytes of all the rows, on all devices."""
        return sum(row.nbytes for row in self.rows)

    def __repr__(self) -> str:
        totals: Counter[tuple[str, str]] = Counter()
        for row in self.rows:
            totals[row.device, row.holder] += row.nbytes
        lines = []
        for device in dict.fromkeys(device for device, _ in totals):
            parts = {name: n for (where, name), n in totals.most_common() if where == device}
            listed = ", ".join(f"{size_text(nbytes)} {name}" for name, nbytes in parts.items())
            lines.append(f"{size_text(sum(parts.values()))} on {device}: {listed}")
        lines += self._table(self.rows, "size", "blocks", "device", "holder", "place")
        lines += self._table(self.graphs, "saved", "tensors", "that keep graphs alive", "place")
        return "\n".join(lines) or "No tensor holds memory."

    def _table(self, rows: list[Any], *titles: str) -> list[str]:
        cells = [[size_text(n), str(count), *rest] for n, count, *rest in rows[: self.limit]]
        lines = ["", *aligned([titles, *cells], (0, 1))] if rows else []
        if hidden := rows[self.limit :]:
            lines.append(f"{size_text(sum(row[0] for row in hidden))} in {len(hidden)} more rows")
        return lines


def memory_report(by: Literal["module", "line"] = "module", limit: int = 20) -> MemoryReport:
    """Find what holds the memory of all tensors. Printing it shows the `limit` largest rows.

    Each block counts once: as parameters, buffers, gradients or optimizer state, else as other
    tensors, and as saved by graphs only if no tensor holds it. Rows are grouped `by` the module or
    the line that made the memory, where `track_memory` saw that, and otherwise by shape or node.
    """
    if by not in ("module", "line"):
        raise ValueError(f"memory_report: by must be 'module' or 'line', got {by!r}")
    objects = instances(Tensor, Saved, Node, Module, Optimizer)
    holders: dict[Hashable, str] = {}
    rows, covered = _Sums(), Coverage()
    for holder, item, module, description in _claims(objects):
        block = block_behind(item)
        if block is not None and block.identity not in holders:
            nbytes = covered.add(block)
            holders[block.identity] = holder if nbytes else ""
            place = (module if by == "module" else "") or _place(block, by) or module or description
            if nbytes:
                rows.add((block.device, holder, place), nbytes)
    saved = {identity for identity, holder in holders.items() if holder == _SAVED}
    graphs = _kept_graphs(_of(Tensor, objects), saved)
    return MemoryReport(rows.largest_first(Holding), graphs.largest_first(KeptGraphs), limit)


class _Sums(dict[tuple[str, ...], tuple[int, int]]):
    def add(self, group: tuple[str, ...], nbytes: int) -> None:
        total, count = self.get(group, (0, 0))
        self[group] = total + nbytes, count + 1

    def largest_first(self, row: Any) -> list[Any]:
        return sorted((row(*sums, *group) for group, sums in self.items()), reverse=True)


def _of(kind: type, objects: Iterable[Any]) -> list[Any]:
    return [each for each in objects if isinstance(each, kind)]


def _claims(objects: list[Any]) -> Iterator[tuple[str, Any, str, str]]:
    """The holder, the tensor, its module and its description, with the best claims first."""
    modules = list(_paths(_of(Module, objects)))
    homes: dict[int, str] = {}
    for table, holder in (("_parameters", "parameters"), ("_buffers", "buffers")):
        for module, path in modules:
            for tensor in vars(module).get(table, {}).values():
                if tensor is not None:
                    yield holder, tensor, homes.setdefault(id(tensor), path), ""
    tensors = [each for each in _of(Tensor, objects) if block_behind(each)]
    for tensor in tensors:
        if tensor._grad is not None:
            yield "gradients", tensor._grad, homes.get(id(tensor), ""), _described(tensor)
    for optimizer in _of(Optimizer, objects):
        for parameter, state in list(vars(optimizer).get("state", {}).items()):
            for tensor in _of(Tensor, state.values() if isinstance(state, dict) else ()):
                yield "optimizer state", tensor, homes.get(id(parameter), ""), _described(tensor)
    # The collector's order varies, so a block goes by its base, or else by its oldest node.
    for tensor in sorted(tensors, key=lambda each: each._is_view()):
        yield "other tensors", tensor, "", _described(tensor)
    nodes = [each for each in _of(Node, objects) if hasattr(each, "saved")]
    for node in sorted(nodes, key=lambda each: -each.order):
        for value in node.saved_values():
            yield _SAVED, value, "", node.name()
    for value in _of(Saved, objects):
        yield _SAVED, value, "", "a checkpoint or a compiled function"


def _paths(modules: list[Module]) -> Iterator[tuple[Module, str]]:
    """Each module with its path from the outermost one that has it."""
    children = {id(each): vars(each).get("_modules", {}) for each in modules}
    inner = {id(child) for each in children.values() for child in each.values()}
    waiting = deque((each, type(each).__name__) for each in modules if id(each) not in inner)
    while waiting:
        module, path = waiting.popleft()
        if (members := children.pop(id(module), None)) is not None:
            yield module, path
            waiting += ((child, f"{path}.{name}") for name, child in members.items())


def _described(tensor: Tensor) -> str:
    return f"{tensor._key.dtype.name}{list(tensor._handle.shape)}"


def _place(block: Block | None, by: str) -> str:
    origin = ledger.origin_of(block)
    if origin is None:
        return ""
    return origin.module if by == "module" and origin.module else str(origin.line)


def _kept_graphs(tensors: list[Tensor], saved: set[Hashable]) -> _Sums:
    """Charge each block of `saved` to the newest tensor whose graph reaches it."""
    ends = [
        (node, tensor)
        for tensor in tensors
        if block_behind(tensor) and (node := node_of(tensor)) and type(node) is not AccumulateGrad
    ]
    graphs, seen = _Sums(), set[Node]()
    for end, tensor in sorted(ends, key=lambda pair: pair[0].order):
        nbytes, stack = 0, list[Node | None]([end])
        while stack:
            if (node := stack.pop()) is not None and node not in seen:
                seen.add(node)
                stack += node.edges
                for block in filter(None, map(block_behind, node.saved_values())):
                    nbytes += block.nbytes if block.identity in saved else 0
                    saved.discard(block.identity)
        if nbytes:
            title = f"{_described(tensor)} with grad_fn {end.name()}"
            graphs.add((title, _place(block_behind(tensor), "line")), nbytes)
    return graphs
