"""Each built-in module against PyTorch's, through a shared state dict."""

import inspect
import pickle

import pytest
import torch
from nn_twins import assert_close, numbers, tokens, twins, with_gradients

import ctorch
from ctorch import nn

ROWS, SEQUENCE, IMAGE, VOLUME = (5, 4), (3, 4, 6), (2, 4, 6, 7), (2, 4, 5, 4, 3)

# The source of a module, and the shapes of its inputs.
LAYERS = [
    ("Identity(3, a=1)", ROWS),
    ("Linear(4, 3)", ROWS),
    ("Linear(6, 3, bias=False)", SEQUENCE),
    ("Conv1d(4, 6, 3, 2, 1, 2, 2, False, 'reflect')", SEQUENCE),
    ("Conv2d(4, 2, (3, 2), padding='same', padding_mode='circular')", IMAGE),
    ("Conv2d(4, 2, 3, padding=(2, 1), padding_mode='replicate')", IMAGE),
    ("Conv2d(4, 4, 3, stride=2, groups=4)", IMAGE),
    ("ConvTranspose1d(4, 2, 3, 2)", SEQUENCE),
    ("ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2, bias=False)", IMAGE),
    ("Conv3d(4, 2, (3, 2, 1), 2, 1, groups=2, padding_mode='replicate')", VOLUME),
    ("ConvTranspose3d(4, 2, 3, 2, 1, 1)", VOLUME),
    ("MaxPool3d(2, ceil_mode=True)", VOLUME),
    ("AvgPool3d(3, 2, 1)", VOLUME),
    ("AdaptiveAvgPool3d(1)", VOLUME),
    ("AdaptiveMaxPool3d((2, 2, 1))", VOLUME),
    ("InstanceNorm3d(4, affine=True)", VOLUME),
    ("Dropout3d(1.0)", VOLUME),
    ("ConstantPad3d(1, 2.0)", VOLUME),
    *[(f"{kind}Pad3d(1)", VOLUME) for kind in ("Zero", "Reflection", "Replication")],
    *[(f"Upsampling{kind}2d(scale_factor=2)", IMAGE) for kind in ("Nearest", "Bilinear")],
    ("LocalResponseNorm(2, 0.5)", IMAGE),
    ("MarginRankingLoss(0.1)", ROWS, ROWS, ROWS),
    ("TripletMarginLoss(0.5, swap=True)", ROWS, ROWS, ROWS),
    ("BatchNorm1d(4)", ROWS),
    ("BatchNorm1d(4, momentum=None, affine=False)", SEQUENCE),
    ("BatchNorm2d(4, 1e-2, 0.3, bias=False)", IMAGE),
    ("BatchNorm2d(4, track_running_stats=False)", IMAGE),
    ("BatchNorm3d(4)", (2, 4, 2, 3, 2)),
    ("InstanceNorm1d(5)", ROWS),
    ("InstanceNorm2d(4, affine=True, track_running_stats=True)", IMAGE),
    ("LayerNorm(6)", SEQUENCE),
    ("LayerNorm([4, 6], bias=False)", SEQUENCE),
    ("LayerNorm(4, elementwise_affine=False)", ROWS),
    ("RMSNorm(6)", SEQUENCE),
    ("GroupNorm(2, 4)", IMAGE),
    ("MaxPool1d(2, return_indices=True)", SEQUENCE),
    ("MaxPool2d(3, 2, 1, ceil_mode=True)", IMAGE),
    ("AvgPool1d(2)", SEQUENCE),
    ("AvgPool2d(3, 2, 1, count_include_pad=False)", IMAGE),
    ("AdaptiveAvgPool1d(4)", SEQUENCE),
    ("AdaptiveAvgPool2d((1, 1))", IMAGE),
    ("AdaptiveMaxPool1d(2)", SEQUENCE),
    ("AdaptiveMaxPool2d(2, return_indices=True)", IMAGE),
    ("Upsample(scale_factor=2)", IMAGE),
    ("Upsample((4, 9), mode='bilinear', align_corners=True)", IMAGE),
    ("PixelShuffle(2)", IMAGE),
    ("PixelUnshuffle(2)", SEQUENCE),
    ("ConstantPad1d(2, 1.5)", SEQUENCE),
    ("ConstantPad2d((1, 0, 2, 1), -1.0)", IMAGE),
    *[(f"{kind}Pad1d((1, 2))", SEQUENCE) for kind in ("Zero", "Reflection", "Replication")],
    *[(f"{kind}Pad2d(2)", IMAGE) for kind in ("Zero", "Reflection", "Replication")],
    ("Flatten()", IMAGE),
    ("Unflatten(1, (2, -1))", SEQUENCE),
    ("Unfold(2, stride=2)", IMAGE),
    ("Fold((3, 4), 2)", SEQUENCE),
    *[(f"{name}(0.0)", SEQUENCE) for name in ("Dropout", "Dropout1d")],
    ("Dropout2d(1.0)", IMAGE),
    *[(f"{name}()", ROWS) for name in ("ReLU6", "SELU", "SiLU", "Mish", "Sigmoid", "Tanh", "GLU")],
    *[(f"{name}()", ROWS) for name in ("Hardsigmoid", "Hardswish", "LogSigmoid", "Softsign")],
    ("ReLU(inplace=True)", ROWS),
    ("LeakyReLU(0.2, True)", ROWS),
    ("ELU(0.5)", ROWS),
    ("CELU(0.5)", ROWS),
    ("PReLU(4, 0.1)", SEQUENCE),
    ("GELU('tanh')", ROWS),
    ("Hardtanh(-0.5, 0.2)", ROWS),
    ("Threshold(0.1, 2.0)", ROWS),
    ("Softplus(2.0, 1.0)", ROWS),
    ("Softmax(0)", ROWS),
    ("LogSoftmax(-1)", ROWS),
    ("CosineSimilarity(-1)", SEQUENCE, SEQUENCE),
    ("PairwiseDistance(1.0, keepdim=True)", ROWS, ROWS),
    ("MSELoss(reduction='sum')", ROWS, ROWS),
    ("L1Loss()", ROWS, ROWS),
    ("HuberLoss('none', 0.5)", ROWS, ROWS),
    ("SmoothL1Loss(beta=0.3)", ROWS, ROWS),
    ("KLDivLoss(reduction='batchmean', log_target=True)", ROWS, ROWS),
    ("BCEWithLogitsLoss(T.arange(4.0), pos_weight=T.arange(1.0, 5.0))", ROWS, ROWS),
    ("RNN(6, 5, 2, 'relu', False, True, 0.0, True)", SEQUENCE),
    *[(f"{name}()", IMAGE) for name in ("Hardshrink", "Softshrink", "Tanhshrink", "Softmax2d")],
    *[(f"{name}(1.0)", IMAGE) for name in ("AlphaDropout", "FeatureAlphaDropout")],
    ("PoissonNLLLoss()", ROWS, ROWS),
    ("MultiLabelSoftMarginLoss()", ROWS, ROWS),
    ("TripletMarginWithDistanceLoss(margin=2.0)", ROWS, ROWS, ROWS),
    ("Softmin(1)", ROWS),
    ("RReLU(0.25, 0.25)", ROWS),
    ("Bilinear(4, 2, 3)", ROWS, (5, 2)),
    ("ChannelShuffle(2)", IMAGE),
    ("CircularPad2d(2)", IMAGE),
    ("LPPool1d(2, 3, 2)", SEQUENCE),
    ("LPPool3d(4, (2, 1, 2))", VOLUME),
    (
        "FractionalMaxPool3d(2, 2, _random_samples=T.linspace(0, 0.9, 24).view(2, 4, 3))",
        (2, 4, 5, 6, 4),
    ),
    ("SyncBatchNorm(4)", SEQUENCE),
    ("DataParallel(nn.Linear(4, 2))", ROWS),
    ("MultiheadAttention(6, 2, add_bias_kv=True, add_zero_attn=True)", *[SEQUENCE] * 3),
    ("RNN(4, 5)", ROWS, (1, 5)),
    ("GRU(6, 5, 2, bidirectional=True)", SEQUENCE, (4, 4, 5)),
    ("GRU(6, 5, batch_first=True)", SEQUENCE, (1, 3, 5)),
    ("LSTM(6, 5, 2, batch_first=True, bidirectional=True)", SEQUENCE),
    ("LSTM(6, 5, 2, proj_size=3, bias=False)", SEQUENCE),
    ("LSTM(4, 5)", ROWS),
    ("RNNCell(4, 3, nonlinearity='relu')", ROWS, (5, 3)),
    ("GRUCell(4, 3, bias=False)", ROWS, (5, 3)),
    ("LSTMCell(4, 3)", (4,)),
    ("MultiheadAttention(6, 2)", SEQUENCE, (5, 4, 6), (5, 4, 6)),
    ("MultiheadAttention(6, 3, kdim=2, vdim=5, batch_first=True)", SEQUENCE, (3, 7, 2), (3, 7, 5)),
    ("MultiheadAttention(4, 2, bias=False)", ROWS, (3, 4), (3, 4)),
    ("TransformerEncoderLayer(6, 2, 8, 0.0, 'gelu', batch_first=True, norm_first=True)", SEQUENCE),
    ("TransformerDecoderLayer(6, 2, 8, 0.0, bias=False)", SEQUENCE, (5, 4, 6)),
    ("TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0.0, nn.SiLU()), 2)", ROWS),
    ("Transformer(6, 2, 2, 1, 8, 0.0)", SEQUENCE, (5, 4, 6)),
    ("Sequential(nn.Linear(4, 2), nn.Sequential(), nn.Sequential(nn.Tanh()))", ROWS),
]


def built(source):
    return twins(lambda T: eval(f"nn.{source}", {"T": T, "nn": T.nn}))


def run(T, module, shapes):
    leaves = [numbers(T, *shape, seed=i).requires_grad_() for i, shape in enumerate(shapes)]
    outputs = module(*[2 * leaf for leaf in leaves])
    return with_gradients(T, outputs, [*leaves, *module.parameters()]), module.state_dict()


def assert_same_structure(ours, theirs):
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    assert repr(ours) == repr(theirs)


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer[0])
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_layer_matches_in_training_and_evaluation(layer):
    source, *shapes = layer
    ours, theirs = built(source)
    assert_same_structure(ours, theirs)
    for training in (True, True, False):
        expected = run(torch, theirs.train(training), shapes)
        assert_close(run(ctorch, ours.train(training), shapes), expected)
        ours = pickle.loads(pickle.dumps(ours))


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer[0])
def test_layer_reads_no_values(layer):
    source, *shapes = layer
    module = built(source)[0].to("meta")
    inputs = [ctorch.empty(shape, device="meta", requires_grad=True) for shape in shapes]
    output = module(*[2 * each for each in inputs])
    (output[0] if isinstance(output, tuple) else output).sum().backward()
    assert inputs[0].grad.is_meta


@pytest.mark.parametrize(
    "source",
    [
        "CrossEntropyLoss()",
        "CrossEntropyLoss(T.arange(1.0, 5.0), ignore_index=2, label_smoothing=0.1)",
        "NLLLoss(T.arange(1.0, 5.0), ignore_index=0, reduction='none')",
    ],
)
def test_class_losses(source):
    results = []
    for T, loss in zip((ctorch, torch), built(source), strict=True):
        scores = numbers(T, 3, 4, 5).requires_grad_()
        results.append(with_gradients(T, loss(scores, tokens(T, 4, 3, 5)), [scores]))
    assert_close(*results)


def test_bce_loss():
    ours, theirs = built("BCELoss(T.arange(4.0), reduction='sum')")
    losses = [
        loss(numbers(T, 5, 4).sigmoid(), tokens(T, 2, 5, 4).float())
        for T, loss in ((ctorch, ours), (torch, theirs))
    ]
    assert_close(*losses)


def test_cosine_embedding_loss():
    losses = [
        loss(numbers(T, 5, 4), numbers(T, 5, 4, seed=1), tokens(T, 2, 5) * 2 - 1)
        for T, loss in zip((ctorch, torch), built("CosineEmbeddingLoss(-0.2)"), strict=True)
    ]
    assert_close(*losses)


@pytest.mark.parametrize("output_size", [None, IMAGE])
def test_unpooling(output_size):
    results = []
    for T, unpool in zip((ctorch, torch), built("MaxUnpool2d(2)"), strict=True):
        image = numbers(T, *(output_size or (4, 6, 6))).requires_grad_()
        pooled = T.nn.MaxPool2d(2, return_indices=True)(image)
        results.append(with_gradients(T, unpool(*pooled, output_size), [image]))
    assert_close(*results)


def test_gumbel_softmax_draws_by_the_probabilities():
    logits = ctorch.tensor([0.1, 0.2, 0.7]).log().requires_grad_()
    drawn = nn.functional.gumbel_softmax(logits.expand(4000, 3), 0.5, hard=True)
    assert drawn.unique().tolist() == [0, 1] and drawn.sum(1).eq(1).all()
    assert drawn.mean(0).tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.03)
    (grad,) = ctorch.autograd.grad(drawn[:, 0].sum(), logits)
    assert grad.sign().tolist() == [1, -1, -1]


def test_embedding():
    ours, theirs = built("Embedding(7, 3, padding_idx=-2, max_norm=1.5)")
    assert_same_structure(ours, theirs)
    results = [
        (with_gradients(T, table(tokens(T, 7, 4, 6)), [table.weight]), table.weight)
        for T, table in ((ctorch, ours), (torch, theirs))
    ]
    assert_close(*results)
    assert nn.Embedding(7, 3, padding_idx=1).weight[1].tolist() == [0, 0, 0]
    frozen = nn.Embedding.from_pretrained(ours.weight, padding_idx=0)
    assert not frozen.weight.requires_grad and frozen.weight.tolist() == ours.weight.tolist()


def test_transposed_convolution_reaches_an_output_size():
    ours, theirs = built("ConvTranspose2d(4, 2, 3, 2)")
    assert_close(ours(numbers(ctorch, *IMAGE), [14, 15]), theirs(numbers(torch, *IMAGE), [14, 15]))
    with pytest.raises(ValueError, match=r"start at \[13, 15\]"):
        ours(numbers(ctorch, *IMAGE), [15, 15])


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("Conv2d(3, 4, 3, groups=2)", None),
        ("Conv2d(3, 4, 3, padding='full')", None),
        ("Conv2d(3, 4, 3, 2, padding='same')", None),
        ("Conv2d(3, 4, 3, padding_mode='mirror')", None),
        ("ConvTranspose2d(3, 4, 3, padding_mode='reflect')", None),
        ("Dropout(1.5)", None),
        ("GroupNorm(3, 4)", None),
        ("Embedding(3, 4, padding_idx=3)", None),
        ("MultiheadAttention(6, 4)", None),
        ("TransformerEncoderLayer(6, 2, activation='swish')", None),
        ("GRU(3, 4, dropout=2)", None),
        ("GRU(3, 4, proj_size=2)", None),
        ("RNN(3, 4, nonlinearity='gelu')", None),
        ("Linear(3, 4)", ROWS),
        ("Conv2d(3, 4, 3)", IMAGE),
        ("BatchNorm2d(4)", SEQUENCE),
        ("BatchNorm2d(3)", IMAGE),
        ("BatchNorm1d(4)", (1, 4)),
        ("InstanceNorm2d(3, affine=True)", IMAGE),
        ("LayerNorm(5)", SEQUENCE),
        ("Embedding(3, 4)", ROWS),
        ("GRU(5, 4)", SEQUENCE),
        ("GRU(6, 4).type(T.float64)", SEQUENCE),
        ("GRU(6, 4)", (0, 2, 6)),
        ("LSTM(7, 4)", IMAGE),
        ("TransformerEncoderLayer(4, 2)", SEQUENCE),
        ("Module()", ROWS),
    ],
)
def test_refuses_with_pytorchs_exception_class(source, shape):
    kinds = []
    for T in (ctorch, torch):
        with pytest.raises(Exception) as refusal:
            eval(f"T.nn.{source}")(T.ones(shape))
        kinds.append(refusal.type)
    assert kinds[0] is kinds[1]


@pytest.mark.parametrize("space", ["nn", "nn.functional", "nn.init", "nn.utils", "nn.utils.rnn"])
def test_public_names_and_arguments_are_pytorchs(space):
    ours, theirs = eval(f"ctorch.{space}"), eval(f"torch.{space}")
    # PyTorch has the last two only in submodules. Saved models name a layer by its place in `nn`.
    for name in set(ours.__all__) - {"causal_mask", "prune", "NonDynamicallyQuantizableLinear"}:
        own, model = getattr(ours, name), getattr(theirs, name)
        assert own.__doc__, name
        if inspect.isfunction(model) or (inspect.isclass(model) and name != "PackedSequence"):
            actual, expected = leading_arguments(own), leading_arguments(model)
            shared = min(len(actual), len(expected))
            assert actual[:shared] == expected[:shared], name


def leading_arguments(function):
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize(
    "source",
    [
        "Linear(90, 200)",
        "Conv2d(8, 200, 3, groups=2)",
        "ConvTranspose2d(8, 200, 3)",
        "Embedding(50, 40)",
        "LSTM(20, 60)",
        "GRUCell(20, 70)",
        "BatchNorm2d(3)",
        "MultiheadAttention(40, 2)",
        "Transformer(200, 2, 1, 1, 200, batch_first=True)",
    ],
)
def test_initial_distributions(source):
    torch.manual_seed(0)
    ours, theirs = (eval(f"T.nn.{source}", {"T": T}).state_dict() for T in (ctorch, torch))
    for name, expected in theirs.items():
        for statistic in (lambda x: x.abs().mean(), lambda x: x.abs().max()):
            actual, wanted = (statistic(each.float()).item() for each in (ours[name], expected))
            assert actual == pytest.approx(wanted, rel=0.2), name


@pytest.mark.parametrize("loss", [nn.MSELoss, nn.CrossEntropyLoss, nn.NLLLoss, nn.BCELoss])
def test_a_target_that_is_no_tensor_is_named(loss):
    with pytest.raises(TypeError, match="got Tensor and list"):
        loss()(ctorch.ones(1, 2), [0])


def test_warns_of_likely_mistakes():
    F, x = nn.functional, ctorch.ones(3, 1)
    with pytest.warns(UserWarning, match="broadcast"):
        F.mse_loss(x, ctorch.ones(3))
    with pytest.warns(UserWarning, match="dim=1"):
        F.softmax(x)
    with pytest.warns(UserWarning, match="batchmean"):
        F.kl_div(x, x)
    with pytest.warns(UserWarning, match="reduction='sum'"):
        assert nn.L1Loss(size_average=False)(x, 0 * x).item() == 3
    with pytest.warns(UserWarning, match="between layers"):
        nn.GRU(2, 2, dropout=0.5)


def test_channel_dropout_drops_whole_channels():
    output = nn.Dropout2d(0.25)(ctorch.ones(40, 50, 2, 3))
    assert (output == output[:, :, :1, :1]).all()
    assert (output == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    assert output.max().item() == pytest.approx(4 / 3)


def test_batch_norm_counts_no_batch_that_it_refuses():
    norm = nn.BatchNorm1d(2)
    with pytest.raises(ValueError, match="more than 1 value"):
        norm(ctorch.ones(1, 2))
    assert norm.num_batches_tracked.item() == 0
