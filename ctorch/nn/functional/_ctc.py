"""Connectionist temporal classification: the loss for labels that are not aligned in time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ctorch.dispatch import int64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.elementary import logaddexp
from ctorch.frontend.ops.shape.joining import pad_constant, stack
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import as_tensor
from ctorch.nn.functional._reduction import can_check, chosen_reduction, reduced

# The log-probability of the impossible. Between two infinities, gradients would be NaN.
_NEVER = -1e30


@autocasting(Precision.FULL, Precision.FULL)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negative log-probability of `targets`, summed over all their alignments with the input.

    Args:
        log_probs: Log-probabilities of [time, batch, classes], or [time, classes] for one example.
        targets: Labels of [batch, longest], or all of the targets end to end in one vector.
        input_lengths: How many steps of `log_probs` each example has.
        target_lengths: How many labels each example has.
        blank: The class that stands for no label.
        reduction: "sum", "none" for each example's loss, or "mean" for the mean of each loss over
            its target's length.
        zero_infinity: Gives a target that does not fit its input a loss of 0, not infinity.
    """
    reduction = chosen_reduction("ctc_loss", reduction)
    if log_probs.ndim == 2:
        lengths = input_lengths, target_lengths
        loss = ctc_loss(log_probs.unsqueeze(1), targets, *lengths, blank, reduction, zero_infinity)
        return as_base(loss.view(()))
    frames, counts = (
        as_tensor(each, device=log_probs.device).reshape(-1)
        for each in (input_lengths, target_lengths)
    )
    _check(log_probs, targets, frames, counts, blank)
    frames, counts = frames.to(int64), counts.to(int64)
    is_heard = (arange(len(log_probs), device=frames.device).unsqueeze(1) < frames).unsqueeze(2)
    logs = where(is_heard, log_probs.to(accumulation_dtype(log_probs.dtype)), _NEVER)
    labels = _padded(targets.to(frames.device, int64), counts, blank)
    losses = -_likelihoods(logs.clamp(min=_NEVER), labels, frames, counts, blank)
    # PyTorch's gradient has this term too, which the gradient of `log_softmax` takes out again.
    mass = logs.exp().sum((0, 2))
    losses, is_impossible = losses + (mass - mass.detach()), losses > -_NEVER / 2
    if zero_infinity:
        losses = where(is_impossible, 0.0, losses)
    else:
        losses = losses * where(is_impossible, math.inf, 1.0)
    losses = losses / counts.clamp(min=1) if reduction == "mean" else losses
    return reduced(losses, reduction).to(log_probs.dtype)


def _check(log_probs: Tensor, targets: Tensor, frames: Tensor, counts: Tensor, blank: int) -> None:
    batches = {log_probs.shape[1:2], frames.shape, counts.shape, targets.shape[:-1] or counts.shape}
    if log_probs.ndim != 3 or len(batches) > 1 or not 0 <= blank < log_probs.shape[2]:
        raise RuntimeError(
            "ctc_loss: expected log_probs of [time, batch, classes] that include the blank, and a "
            f"target and two lengths for each of the batch; got {list(log_probs.shape)}, blank "
            f"{blank}, targets of {list(targets.shape)}, {len(frames)} and {len(counts)} lengths"
        )
    if frames.is_floating_point() or counts.is_floating_point():
        raise RuntimeError("ctc_loss: the lengths must be integers; convert them with long()")
    if can_check(frames):
        room, is_joined = targets.shape[-1], targets.ndim == 1
        is_wrong = (frames < 0) | (frames > len(log_probs)) | (counts < 0) | (counts > room)
        if is_wrong.any() or (is_joined and len(counts) > 1 and counts.sum() != room):
            raise RuntimeError(
                f"ctc_loss: input_lengths {frames.tolist()} and target_lengths {counts.tolist()} "
                f"do not fit {len(log_probs)} steps and targets of {list(targets.shape)}"
            )


def _padded(targets: Tensor, counts: Tensor, blank: int) -> Tensor:
    """Return the targets as [batch, longest], with blanks after each one's end."""
    longest = int(counts.amax()) if can_check(counts) else targets.shape[-1]
    places = arange(longest, device=counts.device)
    is_label = places < counts.unsqueeze(1)
    if targets.ndim == 1:
        targets = targets[where(is_label, (counts.cumsum(0) - counts).unsqueeze(1) + places, 0)]
    return where(is_label, targets[:, :longest], blank)


def _likelihoods(
    logs: Tensor, labels: Tensor, frames: Tensor, counts: Tensor, blank: int
) -> Tensor:
    """Run the forward algorithm. Its states are the labels, with a blank before and after each."""
    blanks = labels.new_full(labels.shape, blank)
    states = pad_constant(stack([blanks, labels], 2).flatten(1), [(0, 1)], blank)
    # A path can jump over the blank between two different labels.
    is_repeat = states == pad_constant(states, [(2, 0)], blank)[:, :-2]
    jumps = logs.new_zeros(states.shape).masked_fill(is_repeat, _NEVER)
    paths = [pad_constant(logs.new_zeros(len(states), 1), [(0, states.shape[1] - 1)], _NEVER)]
    for heard in logs.gather(2, states.expand(len(logs), -1, -1)).unbind():
        earlier = pad_constant(paths[-1], [(2, 0)], _NEVER)
        arriving = logaddexp(earlier[:, 1:-1], earlier[:, :-2] + jumps)
        paths.append(logaddexp(paths[-1], arriving) + heard)
    final = stack(paths)[frames, arange(len(states), device=frames.device)]
    ends = 2 * counts.unsqueeze(1)
    on_label = pad_constant(final, [(1, 0)], _NEVER).gather(1, ends)
    return logaddexp(final.gather(1, ends), on_label).squeeze(1)
