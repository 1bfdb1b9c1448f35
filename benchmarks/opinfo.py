"""How much of PyTorch's own catalogue of operators ctorch matches, in values and gradients.

    python benchmarks/opinfo.py --dtype complex64
    python benchmarks/opinfo.py --dtype float32 int64 --op 'linalg.*' cumsum --all-failures

The catalogue, OpInfo, is read from the installed PyTorch. An operator counts if PyTorch's CPU
kernels take one of the dtypes, and matches if every sample of all its variants does. Results of
random or uninitialised operators are compared by shape and dtype alone.
"""

import argparse
import re
import types
import warnings
from collections import defaultdict
from fnmatch import fnmatchcase
from operator import attrgetter

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db

import ctorch

# Private names, PyTorch's CUDA-only code generator, and its prototype `masked` module.
NOT_PUBLIC = re.compile(r"_[^_]|.*\._|jiterator|masked\.|torch\.ops")
# A bound on the error, relative to an element's size plus that of the largest (at least 1).
TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float64": 1e-7, "complex128": 1e-7}
USUAL_TOLERANCE = 1e-4


def magnitudes(results):
    return [abs(each) for each in flat(results)]


def sorted_rows(results):
    """Eigenvalues by magnitude, since they come in any order."""
    return [abs(flat(results)[0]).sort(-1).values]


# What is compared, for the operators whose vectors have a free sign, phase or order.
INVARIANTS = {
    "linalg.eig": sorted_rows,
    "linalg.eigvals": sorted_rows,
    "linalg.eigh": magnitudes,
    "linalg.svd": lambda results: [results[1], *leading_vectors(results[0], results[2].mT)],
    "svd": lambda results: [results[1], *leading_vectors(results[0], results[2])],
}


def leading_vectors(left, right):
    rank = min(left.shape[-2], right.shape[-2])
    return [abs(each[..., :rank]) for each in (left, right)]


class Mismatch(Exception):
    """ctorch's result is not PyTorch's."""


def name_of(dtype):
    return str(dtype).rpartition(".")[2]


def flat(value):
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in flat(each)]
    return flat(list(value.values())) if isinstance(value, dict) else [value]


def converted(value, twins):
    """`value` for ctorch. A tensor keeps its strides, and `twins` maps its id to its copy."""
    if isinstance(value, torch.Tensor):
        if id(value) not in twins:
            twins[id(value)] = copy_of(value).requires_grad_(value.requires_grad)
        return twins[id(value)]
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return getattr(ctorch, name_of(value))
    if isinstance(value, torch.device):
        return ctorch.device(str(value))
    if isinstance(value, torch.nn.PairwiseDistance):
        return ctorch.nn.PairwiseDistance(value.norm, value.eps, value.keepdim)
    if isinstance(value, dict):
        return {key: converted(each, twins) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(converted(x, twins) for x in value)
    return value


def copy_of(tensor):
    if tensor.layout is not torch.strided:
        parts = tensor.crow_indices(), tensor.col_indices(), tensor.values()
        return ctorch.sparse_csr_tensor(*map(copy_of, parts), tensor.shape)
    tensor = tensor.detach().resolve_conj().resolve_neg()
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    memory = ctorch.from_dlpack(tensor.as_strided((count,), (1,), 0)).clone()
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


def operator_in(framework, info):
    """The catalogue's own wrappers are rebuilt with `framework` for `torch`, and no seeding."""
    function = info.op
    if getattr(function, "__module__", "").startswith("torch.testing") and isinstance(
        function, types.FunctionType
    ):
        scope = {**function.__globals__, "torch": framework, "wrapper_set_seed": call}
        twin = types.FunctionType(
            function.__code__, scope, None, function.__defaults__, function.__closure__
        )
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin
    if framework is torch:
        return function
    if function is getattr(torch.Tensor, info.name, None):
        return getattr(ctorch.Tensor, info.name)
    return attrgetter(info.name)(ctorch)


def call(function, *arguments, **keywords):
    return function(*arguments, **keywords)


def densified(results):
    return [each.to_dense() if hasattr(each, "to_dense") else each for each in results]


def as_array(tensor):
    tensor = tensor.detach().to_dense()
    tensor = tensor.float() if name_of(tensor.dtype) == "bfloat16" else tensor
    return tensor.numpy(force=True)


def compare(what, ours, theirs, tolerance, *, values=True):
    if len(ours) != len(theirs):
        raise Mismatch(f"{len(ours)} {what}s, not {len(theirs)}")
    for found, wanted in zip(ours, theirs, strict=True):
        if isinstance(wanted, torch.Tensor):
            if not isinstance(found, ctorch.Tensor):
                raise Mismatch(f"the {what} is a {type(found).__name__}, not a tensor")
            kinds = [f"{name_of(each.dtype)}{list(each.shape)}" for each in (found, wanted)]
            if kinds[0] != kinds[1]:
                raise Mismatch(f"the {what} is {kinds[0]}, not {kinds[1]}")
            found, wanted = as_array(found), as_array(wanted)
        if values and wanted is not None:
            compare_values(what, np.asarray(found), np.asarray(wanted), tolerance)


def compare_values(what, found, wanted, tolerance):
    same = found == wanted
    if wanted.dtype.kind in "fc":
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        same = np.isclose(found, wanted, tolerance, tolerance * largest, equal_nan=True)
    if not same.all():
        at = tuple(np.argwhere(~same)[0].tolist())
        raise Mismatch(f"the {what} has {found[at]} at {list(at)}, not {wanted[at]}")


def gradients(framework, results, inputs, seeds):
    return framework.autograd.grad(results, inputs, seeds, materialize_grads=True)


def check(info, function, sample, tolerance):
    """Raise unless ctorch agrees with PyTorch. A sample that PyTorch cannot run is passed over."""
    twins = {}
    given = [sample.input, *sample.args]
    arguments, keywords = converted(given, twins), converted(sample.kwargs, twins)
    invariant = INVARIANTS.get(info.name, flat)
    stream = torch.get_rng_state()
    try:
        theirs = invariant(operator_in(torch, info)(*given, **sample.kwargs))
    except Exception:
        return
    is_arbitrary = "empty" in info.name or not torch.equal(stream, torch.get_rng_state())
    ours = invariant(function(*arguments, **keywords))
    compare("result", ours, theirs, tolerance, values=not is_arbitrary)
    ours, theirs = densified(ours), densified(theirs)
    tracked = [i for i, each in enumerate(theirs) if getattr(each, "requires_grad", False)]
    inputs = [x for x in flat([given, sample.kwargs]) if getattr(x, "requires_grad", False)]
    if is_arbitrary or not (tracked and inputs):
        return
    seeds = [torch.rand_like(theirs[i]) + 0.5 for i in tracked]
    try:
        expected = gradients(torch, [theirs[i] for i in tracked], inputs, seeds)
    except RuntimeError:
        return
    found = gradients(
        ctorch, [ours[i] for i in tracked], converted(inputs, twins), converted(seeds, {})
    )
    compare("gradient", found, expected, tolerance)


def failures(info, dtype):
    """The cause of each sample's failure."""
    torch.manual_seed(0)
    tracked = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    try:
        function = operator_in(ctorch, info)
    except AttributeError as error:
        yield f"missing: {error}"
        return
    for sample in info.sample_inputs("cpu", dtype, requires_grad=tracked):
        try:
            check(info, function, sample, TOLERANCES.get(name_of(dtype), USUAL_TOLERANCE))
        except Exception as error:
            call_text = re.sub(r', device="cpu"|, dtype=torch\.\w+(?=\])', "", sample.summary())
            yield f"{type(error).__name__}: {str(error)[:200]}\n        {call_text[12:200]}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--dtype", nargs="+", default=["float32", "int64"])
    parser.add_argument("--op", nargs="+", default=["*"], help="names or shell patterns")
    parser.add_argument("--all-failures", action="store_true", help="not only each op's first")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    cases = defaultdict(list)
    for info in op_db:
        if not NOT_PUBLIC.match(info.name) and any(fnmatchcase(info.name, x) for x in options.op):
            for dtype in (getattr(torch, name) for name in options.dtype):
                if dtype in info.supported_dtypes("cpu"):
                    cases[info.name].append((info, dtype))

    missing, failing = [], []
    for name in sorted(cases):
        causes = (
            (info, dtype, cause) for info, dtype in cases[name] for cause in failures(info, dtype)
        )
        for info, dtype, cause in causes:
            if cause.startswith("missing"):
                missing.append(name)
                break
            failing.append(name)
            print(f"{info.full_name} in {name_of(dtype)}: {cause}", flush=True)
            if not options.all_failures:
                break
    if missing:
        print(f"missing ({len(missing)}): {' '.join(missing)}")
    matching = len(cases) - len({*missing, *failing})
    share = matching / max(len(cases), 1)
    print(f"{matching} of {len(cases)} operators match in {', '.join(options.dtype)}: {share:.1%}")


if __name__ == "__main__":
    main()
