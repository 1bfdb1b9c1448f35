"""In place of cuDNN's frontend: the same calls, with PyTorch computing on the emulated memory.

It checks how operands are wired and laid out. test_cuda_cudnn.py puts the real frontend to them.
"""

import ctypes
import math
from enum import Enum
from types import SimpleNamespace

import numpy as np

import cuda_emulator

data_type = Enum("data_type", "HALF BFLOAT16 FLOAT DOUBLE INT64")
heur_mode = Enum("heur_mode", "A FALLBACK")
numerical_note = Enum("numerical_note", "TENSOR_CORE DOWN_CONVERT_INPUTS NONDETERMINISTIC")
executed = []  # each graph that ran, and the index of its plan
workspace_bytes = [256, 256]  # of each plan; the heuristics choose the second
dropout_steps = 256  # the probability is rounded to a whole number of these
refused = set()  # the names of graphs that get no plan

_ELEMENTS = {
    data_type.HALF: ("float16", np.int16),
    data_type.BFLOAT16: ("bfloat16", np.int16),
    data_type.FLOAT: ("float32", np.int32),
    data_type.DOUBLE: ("float64", np.int64),
    data_type.INT64: ("int64", np.int64),
}
_callbacks = []  # a captured graph may call one at any time


class cudnnGraphNotSupportedError(Exception):
    pass


def backend_version():
    return 0


def create_handle():
    return SimpleNamespace(stream=None)


def set_stream(handle, stream):
    handle.stream = stream


class Tensor:
    def __init__(self, dim=None, stride=None, data_type=None):
        self.dim, self.stride, self.data_type = dim, stride, data_type

    def _setter(field):
        return lambda self, value: setattr(self, field, value) or self

    set_dim, set_stride, set_uid = _setter("dim"), _setter("stride"), _setter("uid")
    set_data_type, set_output = _setter("data_type"), _setter("is_output")

    def on(self, addresses):
        import torch

        name, bits = _ELEMENTS[self.data_type]
        view = cuda_emulator.host_view(addresses[self.uid], self.dim, bits, self.stride)
        return torch.from_numpy(view).view(getattr(torch, name))


class pygraph:
    def __init__(self, handle, io_data_type, intermediate_data_type, compute_data_type):
        self.tensor = Tensor

    def _node(self, name, function, inputs, results):
        self.name, self._function, self.inputs = name, function, inputs
        self.outputs = [Tensor() for _ in range(results)]
        return self.outputs if results > 1 else self.outputs[0]

    def conv_fprop(self, image, weight, **window):
        def function(torch, x, w):
            return [torch.conv2d(x, w, **window, groups=x.shape[1] // w.shape[1])]

        return self._node("conv_fprop", function, [image, weight], 1)

    def conv_dgrad(self, loss, filter, **window):
        def function(torch, dy, w):
            shape = self.outputs[0].dim
            return [
                torch.nn.grad.conv2d_input(shape, w, dy, **window, groups=shape[1] // w.shape[1])
            ]

        return self._node("conv_dgrad", function, [loss, filter], 1)

    def conv_wgrad(self, image, loss, **window):
        def function(torch, x, dy):
            shape = self.outputs[0].dim
            return [
                torch.nn.grad.conv2d_weight(x, shape, dy, **window, groups=x.shape[1] // shape[1])
            ]

        return self._node("conv_wgrad", function, [image, loss], 1)

    def sdpa(self, q, k, v, generate_stats, bias, dropout=None, **options):
        def function(torch, q, k, v, *others):
            scores = _scores(q, k, bias and others[-1], **options)
            factors = _factors(torch, scores.shape, dropout, *others)
            return (scores.softmax(-1) * factors) @ v, scores.logsumexp(-1, True)

        return self._node("sdpa", function, [q, k, v, *_optional(dropout, bias)], 2)

    def sdpa_backward(self, q, k, v, o, dO, stats, bias, dBias, dropout=None, **options):
        def function(torch, q, k, v, o, do, stats, *others):
            weights = (_scores(q, k, bias and others[-1], **options) - stats).exp()
            factors = _factors(torch, weights.shape, dropout, *others)
            slopes = weights * (do @ v.mT * factors - (do * o).sum(-1, True))
            scaled = slopes * options["attn_scale"]
            gradients = [scaled @ k, scaled.mT @ q, (weights * factors).mT @ do]
            if dBias and options["use_causal_mask"]:  # it may be left unwritten there
                slopes += torch.full_like(slopes, math.nan).triu(1)
            return [*gradients, slopes.sum_to_size(dBias.dim)] if dBias else gradients

        del options["use_deterministic_algorithm"]
        inputs = [q, k, v, o, dO, stats, *_optional(dropout, bias)]
        gradients = self._node("sdpa_backward", function, inputs, 3)
        if dBias:
            assert dBias.dim == bias.dim and dBias.dim[2:] == [q.dim[2], k.dim[2]]
            self.outputs = [*gradients, dBias]
        return gradients

    def validate(self):
        if self.name in refused:
            raise cudnnGraphNotSupportedError("a test refuses this graph")
        if self.name.startswith("sdpa") and self.inputs[0].dim[3] > 128:
            raise cudnnGraphNotSupportedError("the heads are too wide")

    def deselect_numeric_notes(self, notes):
        self.forbidden = {note.name for note in notes}

    def _accept(self, *arguments):
        pass

    build_operation_graph = create_execution_plans = check_support = build_plans = _accept

    def get_execution_plan_count(self):
        return len(workspace_bytes)

    def build_plan_at_index(self, index):
        if index == 0:
            raise cudnnGraphNotSupportedError("this plan was deselected")

    def get_workspace_size(self, index=1):
        return workspace_bytes[index]

    get_workspace_size_plan_at_index = get_workspace_size

    def execute(self, addresses, workspace, index=None, *, handle):
        @cuda_emulator.compiling.no_collections()
        def work():
            import torch

            results = self._function(torch, *(_wide(each.on(addresses)) for each in self.inputs))
            for tensor, result in zip(self.outputs, results, strict=True):
                tensor.on(addresses).copy_(result)

        assert all(
            type(each) is int and each % 16 == 0 for each in (*addresses.values(), workspace)
        )
        executed.append((self, index))
        _callbacks.append(ctypes.CFUNCTYPE(None)(work))
        cuda_emulator.library.emulator_enqueue(ctypes.c_void_p(handle.stream), _callbacks[-1])

    execute_plan_at_index = execute


def _wide(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor


def _factors(torch, shape, dropout, *others):
    """What dropout multiplies the weights by. Like cuDNN's, its draws are none of ctorch's."""
    if dropout is None:
        return 1
    p, words = dropout[0], others[:2]
    assert 0 < p < 1 and all(w.dtype == torch.int64 and w.shape == (1, 1, 1, 1) for w in words)
    draws = np.random.default_rng([int(word) for word in words]).integers(dropout_steps, size=shape)
    return torch.from_numpy((draws >= round(p * dropout_steps)) / (1 - p))


def _optional(dropout, bias):
    return [*(dropout or [])[1:], *filter(None, [bias])]


def _scores(q, k, bias, attn_scale, use_causal_mask):
    """What cuDNN leaves undefined comes out as NaN: a row with no key, and a huge finite bias."""
    scores = q @ k.mT * attn_scale
    if bias is not None:
        assert bias.shape[3] == k.shape[2] and bias.stride(3) == 1
        scores += bias.masked_fill(bias.isfinite() & (bias.abs() > 2**25), math.nan)
    future = scores.new_ones(scores.shape[-2:]).triu(1).bool()
    return scores.masked_fill(future, -math.inf) if use_causal_mask else scores
