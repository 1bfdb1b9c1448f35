"""Random numbers. ONNX has no key or counter: the runtime draws its own, anew on each run."""

from __future__ import annotations

from math import prod

from ctorch.dispatch import Spec, float32
from ctorch.onnx._graph import ExportError, Graph, Value
from ctorch.onnx._lowerings.table import Lowering, moves

_MOST_DRAWS = 4096


def _drawing(op_type: str) -> Lowering:
    def lowering(graph: Graph, result: Spec, *_: object) -> str:
        # OpenVINO merges draws of one shape, and a seed would give every process the same numbers.
        # So each draw has a length of its own, which is its number modulo `_MOST_DRAWS`.
        number, count = next(graph.draws), prod(result.shape)
        if number >= _MOST_DRAWS:
            raise ExportError(
                f"export: the model draws random numbers more than {_MOST_DRAWS} times; draw them "
                "in one tensor, or make them an input"
            )
        wanted, period = graph.constant([count]), graph.constant(_MOST_DRAWS)
        missing = graph.op(
            "Sub", graph.constant(_MOST_DRAWS + number), graph.op("Mod", wanted, period)
        )
        zeros = graph.op("Expand", graph.constant(0, float32), graph.op("Add", wanted, missing))
        drawn = graph.reshape(graph.slice(graph.op(op_type, zeros), 0, 0, count), result.shape)
        return graph.cast(Value(drawn, result.shape, float32), result.dtype)

    return lowering


moves("uniform")(_drawing("RandomUniformLike"))
moves("normal")(_drawing("RandomNormalLike"))


@moves("random_bits")
def _random_bits(graph: Graph, result: Spec, *_: object) -> str:
    raise ExportError(
        "export: ONNX cannot express op random_bits, which random integers and permutations come "
        "from; derive them from rand(), or make them an input"
    )
