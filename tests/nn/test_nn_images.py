"""The layouts and dtypes in which images come, against PyTorch."""

import numpy as np
import pytest
import torch

import ctorch

# `x` is channels-last, and `y` is not.
CALLS = """
x * y; y * x; x * y + x * y; T.where(x > 0, x, y); x.lerp(y, 0.5); T.addcmul(x, y, y)
T.cat([x, x], 1); T.cat([x, x], 3); T.cat([x, y], 1); x.flip(2); x.roll(1, 2)
x.masked_fill(x > 0, 0); x.index_fill(1, T.tensor([0]), 1); F.mse_loss(x, y, reduction="none")
F.group_norm(x, 2); F.rms_norm(x, [6]); F.local_response_norm(x, 2); F.instance_norm(x)
F.batch_norm(x[:, :2], None, None, training=True); F.dropout(x) * 0
x.sort(1)[0]; x.sort(-1, True)[0]; x[[1, 0, 1]]; x[T.tensor([True, True])]; x[:, [0, 2]]
F.pad(x, [1] * 4); F.pad(x, [1] * 4, "reflect"); F.pad(x, [1] * 4, "replicate")
F.pad(x, [1] * 4, "circular"); F.pixel_shuffle(x, 2); F.pixel_unshuffle(x, 2)
F.interpolate(x, scale_factor=2); F.interpolate(x, (5, 7), mode="bicubic")
F.max_pool2d(x[:, :2], 2); F.avg_pool2d(x[:, :, 1:], 2); F.adaptive_avg_pool2d(x, (3, 4))
F.adaptive_max_pool2d(x, (3, 4)); F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)
F.conv2d(x[:, :, 1:], y[:, :, :2, :2]); F.conv_transpose2d(x[:, :2], y[:, :, :2, :2])
"""


@pytest.mark.parametrize("call", CALLS.strip().replace("\n", "; ").split("; "))
def test_channels_last_is_kept_where_pytorch_keeps_it(call):
    values = np.random.default_rng(0).standard_normal((2, 2, 8, 4, 6))
    found = []
    for T in ctorch, torch:
        leaf, y = T.tensor(values[0], requires_grad=True), T.tensor(values[1])
        x = leaf.contiguous(memory_format=T.channels_last)
        result = eval(call, {"T": T, "F": T.nn.functional, "x": x, "y": y})
        result.square().sum().backward()
        found.append((result.stride(), result.detach().numpy(), leaf.grad.numpy()))
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(9, 9), (4, 3)])
def test_signed_bytes_are_resized_as_their_values(mode, size):
    image = np.random.default_rng(0).integers(-128, 128, (1, 3, 6, 6)).astype(np.int8)
    got = ctorch.nn.functional.interpolate(ctorch.tensor(image), size, mode=mode)
    exact = torch.nn.functional.interpolate(torch.tensor(image).double(), size, mode=mode)
    assert got.dtype is ctorch.int8
    np.testing.assert_allclose(got.numpy(), exact.clamp(-128, 127).numpy(), atol=0.501)


@pytest.mark.parametrize("dtype", [ctorch.int64, ctorch.bool])
def test_what_cannot_be_blended_is_refused(dtype):
    F, image = ctorch.nn.functional, ctorch.ones(1, 1, 2, 2, dtype=dtype)
    with pytest.raises(NotImplementedError, match="float"):
        F.interpolate(image, 3, mode="bilinear")
    with pytest.raises(NotImplementedError, match="float"):
        F.grid_sample(image, ctorch.zeros(1, 1, 1, 2), align_corners=False)
