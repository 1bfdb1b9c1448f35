"""What swamped rows add to the keys' gradient, which cuDNN misses because their queries are zeros.

Such rows are rare, and mostly padding that no loss reads. So a first kernel finds those that have
a gradient, and the second skips all others. This has never run on a GPU.
"""

from __future__ import annotations

from ctorch.dispatch import Shape, bool_
from ctorch_cuda_cupy.generate.loops import elementwise
from ctorch_cuda_cupy.generate.operands import Counter, Operand, Whole, Write
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense
from ctorch_cuda_cupy.runtime.faults import Fault
from ctorch_cuda_cupy.runtime.planning import Routine, filling

_DROPOUT = Fault(
    RuntimeError,
    "attention: with dropout, cuDNN cannot give the gradient of a query whose keys are all hidden "
    "by a huge finite term, such as -1e9. Hide them with -inf or a boolean mask, or set "
    "ctorch.backends.cudnn.enabled = False",
)

_FIND = """
    bool is_read = false;
    for (Index at = 0; shift != 0 && at < width && !is_read; ++at)
        is_read = widen(grad[grad_start + at]) != 0;
    found = is_read;
    fault.unless(!(is_read && has_dropout));"""

_ADD = """
    Real totals[DIM];
    bool is_first = true;
    for (Index row = 0; row < queries; ++row) {
        if (!found[found_start + row * found_step]) continue;
        const Real term = widen(bias[bias_start + row * bias_step]);
        Real slope = 0;
        for (Index at = 0; at < width; ++at) {
            const Index place = grad_start + row * grad_step + at;
            slope += widen(grad[place]) * (widen(value[value_start + at]) - widen(output[place]));
        }
        slope *= scale * exp(term - spread[spread_start + row * spread_step]);
        for (Index at = 0; at < DIM; ++at)
            totals[at] = (is_first ? widen(grad_key[grad_key_start + at]) : totals[at])
                + slope * widen(query[query_start + row * query_step + at * query_stride]);
        is_first = false;
    }
    for (Index at = 0; at < DIM && !is_first; ++at)
        store(grad_key[grad_key_start + at], totals[at]);"""


def adding_swamped_rows(
    query: Layout,
    value: Layout,
    bias: Layout,
    shift: Layout,
    grad: Layout,
    grad_key: Layout,
    scale: float,
    has_dropout: bool,
) -> Routine:
    """The launch that completes `grad_key`. The output lies as `grad`, and `spread` as `shift`.

    Only cuDNN knows which weights it dropped, so with dropout a row that would count is a fault.
    """
    found, width = dense((*query.shape[:3], 1), bool_), value.shape[3]
    operands: dict[str, Operand] = {"shift": shift, "grad": Whole(grad), "found": Write(found)}
    operands |= {"grad_start": Counter(grad.strides), "width": width}
    operands |= {"fault": _DROPOUT, "has_dropout": int(has_dropout)}
    find = filling(elementwise("attention_swamped", found.shape, _FIND, **operands), 2, found)

    # A thread takes a key, and walks over the rows.
    operands = {"output": Whole(grad), "width": width, "scale": float(scale)}
    operands |= {"queries": query.shape[2], "query_stride": query.strides[3]}
    by_row = {"found": found, "query": query, "bias": bias, "spread": shift, "grad": grad}
    for name, layout in by_row.items():
        sample, head, row, column = _steps(layout)
        start = Counter((sample, head, column if name == "bias" else 0))
        operands |= {name: Whole(layout), f"{name}_start": start, f"{name}_step": row}
    for name, layout in {"value": value, "grad_key": grad_key}.items():
        operands |= {name: Whole(layout), f"{name}_start": Counter(layout.strides[:3])}
    dim = [f"constexpr int DIM = {query.shape[3]};"]
    add = elementwise("attention_swamped_keys", grad_key.shape[:3], _ADD, dim, **operands)

    def launch(
        query: Array,
        value: Array,
        bias: Array,
        shift: Array,
        spread: Array,
        grad: Array,
        output: Array,
        grad_key: Array,
    ) -> None:
        found = find(shift, grad)
        if not has_dropout:
            add(output, found, query, bias, spread, grad, value, grad_key)

    return launch


def _steps(layout: Layout) -> Shape:
    """Its strides as it broadcasts."""
    pairs = zip(layout.shape, layout.strides, strict=True)
    return tuple(step if size > 1 else 0 for size, step in pairs)
