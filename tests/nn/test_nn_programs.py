"""Short programs in the styles that people write, run under both frameworks."""

import copy
import math
import warnings
from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
import torch
from nn_twins import assert_close, numbers, tokens

import ctorch


def filled(T, model):
    """The same state in both frameworks, whose random streams differ."""
    state = model.state_dict()
    for seed, (name, value) in enumerate(state.items()):
        if value.is_floating_point() and "running" not in name:
            state[name] = numbers(T, *value.shape, seed=seed) / 2
    model.load_state_dict(state)
    return model


def fitted(T, model, loss_at, optimizer=None):
    optimizer = optimizer or T.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, nesterov=True)
    losses = []
    for step in range(3):
        optimizer.zero_grad(set_to_none=True)
        losses.append(loss_at(step))
        losses[-1].backward()
        optimizer.step()
    return losses


def mobile_vision_transformer(T, nn, F):
    class Excite(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Sequential(
                nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid()
            )

        def forward(self, x):
            return x * self.scale(x)

    class Model(nn.Module):
        def __init__(self, norm=partial(nn.LayerNorm, eps=1e-6)):  # noqa: B008
            super().__init__()
            layers = OrderedDict(
                patch=nn.Conv2d(3, 8, 2, 2), depthwise=nn.Conv2d(8, 8, 3, 1, 1, groups=8)
            )
            layers |= {"bn": nn.BatchNorm2d(8), "act": nn.Hardswish(inplace=True), "se": Excite()}
            self.stem, self.norm, self.qkv = nn.Sequential(layers), norm(8), nn.Linear(8, 24)
            self.token, self.grid = (
                nn.Parameter(T.zeros(1, 1, 8)),
                nn.Parameter(T.empty(1, 8, 2, 2)),
            )
            nn.init.trunc_normal_(self.grid, std=0.02)

        def forward(self, x):
            x = self.stem(x)
            x += F.interpolate(self.grid, x.shape[-2:], mode="bicubic", align_corners=False)
            x = T.roll(x, shifts=(-1, -1), dims=(2, 3)).flatten(2).transpose(1, 2)
            x = T.cat((self.token.expand(x.shape[0], -1, -1), x), dim=1)
            q, k, v = (
                self.qkv(self.norm(x)).reshape(4, -1, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
            )
            mixed = (q @ k.transpose(-2, -1) * 4**-0.5).softmax(dim=-1) @ v
            kept = x.new_empty((4,) + (1,) * (x.ndim - 1)).bernoulli_(1.0).div_(1.0)
            return (x + kept * mixed.transpose(1, 2).reshape_as(x))[:, 0]

    model = filled(T, Model()).to(memory_format=T.channels_last)
    images, labels = numbers(T, 4, 3, 6, 6), F.one_hot(tokens(T, 8, 4), 8).float()
    mixup = labels.lerp(labels.roll(1, 0), 0.3)
    losses = fitted(T, model, lambda _: F.cross_entropy(model(images), mixup, label_smoothing=0.1))
    return losses, model.eval()(images).topk(2, 1, True, True)[1].t()


def llama_with_a_cache(T, nn, F):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.norm = nn.Embedding(11, 8, padding_idx=0), nn.RMSNorm(8, eps=1e-6)
            self.qkv, self.head = nn.Linear(8, 16, bias=False), nn.Linear(8, 11, bias=False)
            self.head.weight = self.embed.weight
            rates = 1.0 / 100 ** (T.arange(0, 4, 2, dtype=T.int64).float() / 4)
            self.register_buffer("rates", rates, persistent=False)

        def forward(self, ids, mask, past=None):
            x, length = self.embed(ids), ids.size(1)
            places = (mask.long().cumsum(-1) - 1).masked_fill_(mask == 0, 1)[:, -length:]
            with T.autocast(device_type=x.device.type, enabled=False):
                angles = T.einsum("bi,j->bij", places.type_as(self.rates), self.rates)
            angles = T.cat((angles, angles), dim=-1).unsqueeze(1)
            parts = self.qkv(self.norm(x)).split([8, 4, 4], dim=-1)
            q, k, v = (each.view(*ids.shape, -1, 4).transpose(1, 2) for each in parts)
            q, k = (
                each * angles.cos() + T.cat((-each[..., 2:], each[..., :2]), -1) * angles.sin()
                for each in (q, k)
            )
            if past is not None:
                k, v = T.cat([past[0], k], dim=-2), T.cat([past[1], v], dim=-2)
            lowest = T.finfo(x.dtype).min
            bias = T.full((length, k.size(2)), fill_value=lowest).triu(k.size(2) - length + 1)
            bias = bias[None, None].expand(len(ids), 1, -1, -1).clone()
            bias[..., :] = bias.masked_fill(mask[:, None, None, :] == 0, lowest)
            y = F.scaled_dot_product_attention(q, k, v, attn_mask=bias, enable_gqa=True)
            return self.head(x + y.transpose(1, 2).contiguous().view_as(x)), (k, v)

    def loss_at(step):
        logits = model(ids, mask)[0][..., :-1, :].contiguous()
        return F.cross_entropy(
            logits.view(-1, 11), ids.masked_fill(mask == 0, -100)[:, 1:].flatten()
        )

    model, ids = filled(T, Model()), tokens(T, 11, 2, 5)
    mask = T.tensor([[1] * 5, [1, 1, 1, 1, 0]])
    groups = [
        {"params": [p for p in model.parameters() if (p.dim() >= 2) == big]} for big in (0, 1)
    ]
    losses = fitted(T, model, loss_at, T.optim.AdamW(groups, 1e-2, betas=(0.9, 0.95)))
    with T.inference_mode():
        logits, past = model(ids, mask)
        for _ in range(3):
            ordered, order = T.sort(logits[:, -1], descending=True)
            dropped = ordered.softmax(-1).cumsum(-1) > 0.8
            dropped[..., 1:] = dropped[..., :-1].clone()
            dropped[..., 0] = 0
            scores = logits[:, -1].masked_fill(dropped.scatter(1, order, dropped), -math.inf)
            mask = T.cat([mask, mask.new_ones((2, 1))], dim=-1)
            logits, past = model(scores.argmax(-1, keepdim=True), mask, past)
    return losses, scores, logits


def critic_with_a_gradient_penalty(T, nn, F):
    layers = [nn.utils.spectral_norm(nn.Conv2d(1, 4, 4, 2, 1)), nn.InstanceNorm2d(4, affine=True)]
    layers += [nn.LeakyReLU(0.2, inplace=True), nn.utils.weight_norm(nn.Conv2d(4, 1, 3))]
    critic, real = filled(T, nn.Sequential(*layers)), numbers(T, 3, 1, 6, 6)

    def loss_at(step):
        fake, share = (
            numbers(T, 3, 1, 6, 6, seed=step + 1),
            T.FloatTensor(np.full((3, 1, 1, 1), 0.3)),
        )
        between = (share * real + (1 - share) * fake).requires_grad_(True)
        scores = critic(between)
        (slope,) = T.autograd.grad(scores, between, T.ones_like(scores), create_graph=True)
        penalty = ((slope.view(slope.size(0), -1).norm(2, dim=1) - 1) ** 2).mean()
        return critic(fake).mean() - T.mean(critic(real)) + 0.1 * penalty

    return fitted(T, critic, loss_at), critic.state_dict()


def autoencoder_with_a_flow(T, nn, F):
    model = nn.ModuleDict(
        {"encode": nn.Linear(6, 6), "mix": nn.Linear(3, 3), "decode": nn.Linear(3, 6)}
    )
    filled(T, model)

    def loss_at(step):
        x = numbers(T, 5, 6, seed=step).gt(0).float()
        mean, logvar = model.encode(x).chunk(2, dim=-1)
        z = model.mix(numbers(T, 5, 3).mul(logvar.mul(0.5).exp_()).add_(mean))
        divergence = -0.5 * T.sum(1 + logvar - mean.pow(2) - logvar.exp())
        fit = F.binary_cross_entropy(T.sigmoid(model.decode(z)), x, reduction="sum")
        return (fit + divergence) / 5 - 0.1 * T.slogdet(model.mix.weight)[1]

    return fitted(T, model, loss_at)


def reinforcement_learning(T, nn, F):
    policy = filled(T, nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)))
    target = copy.deepcopy(policy).requires_grad_(False)

    def loss_at(step):
        observed = np.random.default_rng(step).normal(size=(6, 4))
        states = [T.from_numpy(each).float().unsqueeze(0) for each in observed]
        following = [*states[1:], None]
        with T.no_grad():
            actions = T.cat([policy(each).max(1).indices.view(1, 1) for each in states])
            values, going = T.zeros(6), T.tensor(tuple(each is not None for each in following))
            values[going] = target(T.cat(following[:-1])).max(1).values
        for kept, live in zip(target.parameters(), policy.parameters(), strict=True):
            kept.data.copy_(0.1 * live.data + 0.9 * kept.data)
        scores, returns = policy(T.cat(states)), T.tensor([0.9**n for n in range(6)])
        returns = (returns - returns.mean()) / (returns.std() + np.finfo(np.float32).eps)
        logs = F.log_softmax(scores, dim=1).gather(1, actions)
        gain = T.cat([-log * each for log, each in zip(logs, returns, strict=True)]).sum()
        return gain + nn.SmoothL1Loss()(scores.gather(1, actions), (values * 0.99 + 1).unsqueeze(1))

    return fitted(T, policy, loss_at, T.optim.AdamW(policy.parameters(), amsgrad=True))


def diffusion_of_volumes(T, nn, F):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.Sequential(nn.Conv3d(1, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU())
            self.time, self.up = nn.Linear(4, 8), nn.ConvTranspose3d(4, 1, 2, 2)

        def forward(self, x, t):
            angles = t[:, None] * T.exp(T.arange(2) * -math.log(100))[None, :]
            embedded = self.time(T.cat((angles.sin(), angles.cos()), dim=-1))
            scale, shift = embedded[(...,) + (None,) * 3].chunk(2, dim=1)
            return self.up(F.max_pool3d(self.down(x) * (scale + 1) + shift, 2))

    def loss_at(step):
        t, clean, noise = tokens(T, 10, 2, seed=step), *numbers(T, 2, 2, 1, 4, 4, 4, seed=step)
        kept = alphas.gather(-1, t).reshape(2, *((1,) * 4))
        average.update_parameters(model)
        return F.mse_loss(model(kept.sqrt() * clean + (1.0 - kept).sqrt() * noise, t), noise)

    betas = T.clip(T.linspace(1e-2, 0.3, 10, dtype=T.float64), 0, 0.999)
    alphas = F.pad(T.cumprod(1.0 - betas, axis=0)[:-1], (1, 0), value=1.0).to(T.float32)
    model, swa = filled(T, Model()), T.optim.swa_utils
    average = swa.AveragedModel(model, multi_avg_fn=swa.get_ema_multi_avg_fn(0.9))
    return fitted(T, model, loss_at), average.state_dict()


def spatial_transformer(T, nn, F):
    locate, images = filled(T, nn.Linear(25, 6)), numbers(T, 3, 1, 5, 5)

    def loss_at(step):
        grid = F.affine_grid(locate(images.flatten(1)).view(-1, 2, 3), images.size())
        return F.l1_loss(F.grid_sample(images, grid), images)

    return fitted(T, locate, loss_at)


def graph_attention(T, nn, F):
    project, (source, sink) = filled(T, nn.Linear(4, 3)), tokens(T, 5, 2, 12)

    def loss_at(step):
        x = project(numbers(T, 5, 4))
        scores = F.leaky_relu((x[source] * x[sink]).sum(-1), 0.2)
        top = scores.new_zeros(5).scatter_reduce_(0, sink, scores, "amax", include_self=False)
        weights = (scores - top[sink]).exp()
        weights = weights / T.zeros(5).index_add_(0, sink, weights).index_select(0, sink)
        mixed = T.zeros_like(x).index_add(0, sink, weights.unsqueeze(-1) * x[source])
        return F.nll_loss(F.log_softmax(F.elu(mixed), dim=1), tokens(T, 3, 5))

    return fitted(T, project, loss_at)


@pytest.mark.parametrize(
    "program",
    [
        mobile_vision_transformer,
        llama_with_a_cache,
        critic_with_a_gradient_penalty,
        autoencoder_with_a_flow,
        reinforcement_learning,
        diffusion_of_volumes,
        spatial_transformer,
        graph_attention,
    ],
)
def test_the_program_gives_pytorchs_numbers(program):
    with warnings.catch_warnings(action="ignore"):
        theirs = program(torch, torch.nn, torch.nn.functional)
    assert_close(program(ctorch, ctorch.nn, ctorch.nn.functional), theirs)


def test_the_averaging_functions_take_a_plain_count():
    average, swa_utils = ctorch.zeros(2), ctorch.optim.swa_utils
    swa_utils.get_swa_multi_avg_fn()([average], [ctorch.full((2,), 8.0)], 1)
    swa_utils.get_ema_multi_avg_fn(0.75)([average], [ctorch.zeros(2)], None)
    assert average.tolist() == [3, 3]
