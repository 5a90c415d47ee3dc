"""From one seed, each layer has PyTorch's text, state, outputs and gradients."""

import copy
import inspect
import io

import pytest
import torch
from harness import agree, both_refuse, gradients, tensors_in

import evenflow

VECTORS, SEQUENCE, IMAGE, VOLUME = (5, 4), (3, 4, 6), (2, 4, 6, 6), (2, 4, 4, 4, 4)


class Layer:
    """`Layer.Conv2d(4, 6, 3)` is that layer of whichever library."""

    def __init__(self, name, args, kwargs):
        self.name, self.args, self.kwargs = name, args, kwargs

    def __call__(self, library):
        library.manual_seed(0)
        return getattr(library.nn, self.name)(*self.args, **self.kwargs)

    def __repr__(self):
        return f"{self.name}{self.args or ''}{self.kwargs or ''}".replace(" ", "")


def make(name, *args, **kwargs):
    return Layer(name, args, kwargs)


def shaped(*shapes):
    return lambda library: [library.randn(shape, requires_grad=True) for shape in shapes]


def behaviour(library, layer, *args, **kwargs):
    """All that can be seen of a layer, over a step in training and one in evaluation."""
    leaves = [each for each in tensors_in(args, library) if each.requires_grad] + list(layer.parameters())
    output = layer(*args, **kwargs)
    grads = gradients(library, output, leaves)
    state = layer.state_dict()
    return repr(layer), output, grads, list(state), list(state.values()), layer.eval()(*args, **kwargs)


ACTIVATIONS = "ReLU ReLU6 LeakyReLU Hardtanh ELU CELU SELU GELU SiLU Mish GLU Sigmoid Tanh LogSigmoid Hardsigmoid"
MORE_ACTIVATIONS = "Hardswish Softplus Softsign Hardshrink Softshrink Tanhshrink PReLU Identity"
ONE_INPUT = [
    (make("RReLU", 0.1, 0.5), VECTORS),
    (make("Softmax2d"), IMAGE),
    (make("FractionalMaxPool2d", 2, 3), IMAGE),
    (make("FractionalMaxPool3d", 2, output_ratio=0.5), VOLUME),
    *((make(name), VECTORS) for name in f"{ACTIVATIONS} {MORE_ACTIVATIONS}".split()),
    *((make(name, 1), VECTORS) for name in ("Softmax", "Softmin", "LogSoftmax")),
    (make("GELU", "tanh"), VECTORS),
    (make("Threshold", 0.2, -1), VECTORS),
    (make("Linear", 4, 3), VECTORS),
    (make("Linear", 4, 3, bias=False), VECTORS),
    (make("Conv1d", 4, 6, 2, padding="same", dilation=3, padding_mode="reflect"), SEQUENCE),
    (make("Conv2d", 4, 6, (3, 1), 2, (1, 0), groups=2, bias=False), IMAGE),
    (make("Conv2d", 4, 2, 3, padding=(1, 2), padding_mode="circular"), IMAGE),
    (make("Conv3d", 4, 2, 2, padding="valid"), VOLUME),
    (make("ConvTranspose1d", 4, 2, 3), SEQUENCE),
    (make("ConvTranspose2d", 4, 6, 3, 2, 1, 1, 2), IMAGE),
    (make("BatchNorm1d", 4, momentum=None, bias=False), VECTORS),
    (make("BatchNorm2d", 4), IMAGE),
    (make("SyncBatchNorm", 4), IMAGE),
    (make("BatchNorm3d", 4, affine=False, track_running_stats=False), VOLUME),
    (make("InstanceNorm1d", 4), SEQUENCE[1:]),
    (make("InstanceNorm2d", 4, affine=True, track_running_stats=True), IMAGE),
    (make("LayerNorm", [4, 6]), SEQUENCE),
    (make("LayerNorm", 4, elementwise_affine=False), VECTORS),
    (make("RMSNorm", 4), VECTORS),
    (make("GroupNorm", 2, 4), SEQUENCE),
    (make("LocalResponseNorm", 2), SEQUENCE),
    (make("MaxPool1d", 2, return_indices=True), SEQUENCE),
    (make("MaxPool2d", 3, 2, ceil_mode=True), IMAGE),
    (make("AvgPool1d", 2), SEQUENCE),
    (make("AvgPool2d", 3, 2, 1, count_include_pad=False), IMAGE),
    (make("AvgPool3d", 2, divisor_override=3), VOLUME),
    (make("LPPool1d", 2, 2), SEQUENCE),
    (make("AdaptiveAvgPool2d", (None, 2)), IMAGE),
    (make("AdaptiveMaxPool1d", 2), SEQUENCE),
    (make("ZeroPad2d", 1), IMAGE),
    (make("ConstantPad1d", (1, 2), 3.5), SEQUENCE),
    (make("ReflectionPad1d", 2), SEQUENCE),
    (make("ReplicationPad1d", 2), SEQUENCE),
    (make("CircularPad1d", 2), SEQUENCE),
    (make("Upsample", scale_factor=2), SEQUENCE),
    (make("UpsamplingBilinear2d", size=(4, 7)), IMAGE),
    (make("Flatten"), SEQUENCE),
    (make("Unflatten", 2, (2, 3)), SEQUENCE),
    (make("PixelShuffle", 2), IMAGE),
    (make("PixelUnshuffle", 2), IMAGE),
    (make("ChannelShuffle", 2), IMAGE),
    (make("Unfold", 2, stride=2), IMAGE),
    (make("Fold", (4, 6), 2, stride=2), SEQUENCE),
    *((make(name, 0.0), IMAGE) for name in ("Dropout", "Dropout2d", "AlphaDropout", "FeatureAlphaDropout")),
]


def classes(library):
    return library.randn(VECTORS, requires_grad=True), library.randint(4, (5,))


def probabilities(library):
    return library.rand(VECTORS, requires_grad=True), library.rand(VECTORS)


def with_signs(*shapes, signs):
    return lambda library: [*shaped(*shapes)(library), library.randn(signs).sign()]


def transcripts(library):
    return library.randn(SEQUENCE, requires_grad=True), library.tensor([[1, 2]] * 4), [3] * 4, [2, 1, 2, 1]


SEVERAL_INPUTS = [
    (make("CTCLoss", reduction="sum"), transcripts),
    (make("NLLLoss2d"), classes),
    (make("LinearCrossEntropyLoss", 4, 6, bias=True, label_smoothing=0.1), classes),
    (make("AdaptiveLogSoftmaxWithLoss", 4, 4, [1, 2], 2.0, True), classes),
    (make("TripletMarginWithDistanceLoss", margin=2, swap=True), shaped(VECTORS, VECTORS, VECTORS)),
    *((make(name), shaped(VECTORS, VECTORS)) for name in ("L1Loss", "HuberLoss", "CosineSimilarity", "PoissonNLLLoss")),
    (make("MSELoss", size_average=False), shaped(VECTORS, VECTORS)),
    (make("SmoothL1Loss", reduce=False, beta=0.5), shaped(VECTORS, VECTORS)),
    (make("PairwiseDistance", p=1), shaped(VECTORS, VECTORS)),
    (make("Bilinear", 4, 4, 2), shaped(VECTORS, VECTORS)),
    (make("TripletMarginLoss", swap=True), shaped(VECTORS, VECTORS, VECTORS)),
    (make("NLLLoss", ignore_index=1), classes),
    (make("CrossEntropyLoss", label_smoothing=0.1, reduction="none"), classes),
    (make("MultiMarginLoss"), classes),
    (make("MultiLabelMarginLoss"), lambda library: [*shaped([4])(library), library.tensor([3, 0, -1, 1])]),
    (make("EmbeddingBag", 4, 3, padding_idx=1), lambda library: [classes(library)[1], library.tensor([0, 2])]),
    *((make(name), probabilities) for name in ("BCELoss", "BCEWithLogitsLoss", "MultiLabelSoftMarginLoss")),
    (make("KLDivLoss", reduction="batchmean"), probabilities),
    (make("GaussianNLLLoss", full=True), lambda library: [*probabilities(library), library.rand(VECTORS)]),
    *((make(name), with_signs(VECTORS, signs=VECTORS)) for name in ("SoftMarginLoss", "HingeEmbeddingLoss")),
    (make("MarginRankingLoss", 0.5), with_signs(VECTORS, VECTORS, signs=VECTORS)),
    (make("CosineEmbeddingLoss"), with_signs(VECTORS, VECTORS, signs=5)),
    (make("Embedding", 4, 3, padding_idx=-1), lambda library: classes(library)[1:]),
    (make("ConvTranspose1d", 4, 2, 3, 2), lambda library: [library.randn(SEQUENCE), [14]]),
    (make("MaxUnpool1d", 2), lambda library: library.nn.MaxPool1d(2, return_indices=True)(library.randn(SEQUENCE))),
]


def with_state(shape, *state):
    def inputs(library):
        input, *parts = shaped(shape, *state)(library)
        return input, parts[0] if len(parts) == 1 else tuple(parts)

    return inputs


RECURRENT = [
    (make("RNN", 6, 5), shaped(SEQUENCE)),
    (make("RNN", 6, 5, 2, "relu", False), with_state(SEQUENCE, (2, 4, 5))),
    (make("GRU", 6, 5, 2, batch_first=True, bidirectional=True), with_state(SEQUENCE, (4, 3, 5))),
    (make("LSTM", 6, 5, 2, bidirectional=True), with_state(SEQUENCE, (4, 4, 5), (4, 4, 5))),
    (make("LSTM", 4, 5), with_state(VECTORS, (1, 5), (1, 5))),
    (make("LSTM", 6, 5, proj_size=2, bidirectional=True), shaped(SEQUENCE)),
    (make("RNNCell", 4, 3, False, "relu"), shaped(VECTORS)),
    (make("GRUCell", 4, 3), with_state(VECTORS, (5, 3))),
    (make("LSTMCell", 4, 3), with_state([4], [3], [3])),
]


@pytest.mark.parametrize(
    ("layer", "inputs"),
    [pytest.param(layer, shaped(shape), id=repr(layer)) for layer, shape in ONE_INPUT]
    + [pytest.param(layer, inputs, id=repr(layer)) for layer, inputs in SEVERAL_INPUTS + RECURRENT],
)
def test_layer(layer, inputs):
    agree(lambda library: behaviour(library, layer(library), *inputs(library)), slack=4, strides=False)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers_on_packed_sequences(name, device):
    def program(library):
        rnn, place = library.nn.utils.rnn, device if library is evenflow else "cpu"
        layer = make(name, 6, 5, bidirectional=True)(library).to(place)
        batch, first = (each.to(place) for each in shaped(SEQUENCE, (2, 4, 5))(library))
        packed = rnn.pack_padded_sequence(batch, [1, 3, 2, 3], enforce_sorted=False)
        output, state = layer(packed, (first, first * 2) if name == "LSTM" else first)
        results = rnn.pad_packed_sequence(output, padding_value=-1, total_length=4), state
        return results, gradients(library, results, [batch, first, *layer.parameters()])

    agree(program, slack=4, strides=False)


@pytest.mark.parametrize("name", ["GRU", "LSTM"])
def test_recurrent_layers_have_second_derivatives(name):
    def program(library):
        layer, (batch,) = make(name, 6, 5)(library), shaped(SEQUENCE)(library)
        leaves = [batch, *layer.parameters()]
        output, _ = layer(batch, layer(batch)[1])  # the state depends on the weights too
        return gradients(library, gradients(library, output, leaves, create_graph=True), leaves)

    agree(program, slack=20, strides=False)


@pytest.mark.parametrize(("dtype", "batch"), [("float64", 2), ("bfloat16", 2), ("float32", 0)])
def test_recurrent_output_can_be_changed_in_place(dtype, batch):
    def program(library):
        layer = make("GRU", 2, 3)(library).to(getattr(library, dtype))
        output, _ = layer(library.ones(2, batch, 2, dtype=getattr(library, dtype)))
        output.mul_(2).sum().backward()
        return output, layer.weight_hh_l0.grad

    agree(program, slack=20, strides=False)


def masks(library):
    causal = library.nn.Transformer.generate_square_subsequent_mask(3)
    return causal, library.tensor([[False, False, True], [False] * 3] * 2)


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize(
    "settings", [{}, {"batch_first": True, "bias": False}, {"kdim": 2, "add_bias_kv": True, "add_zero_attn": True}]
)
def test_attention(settings, need_weights):
    def program(library):
        layer, (causal, padding) = make("MultiheadAttention", 6, 2, **settings)(library), masks(library)
        x = library.randn((4, 3, 6) if layer.batch_first else SEQUENCE, requires_grad=True)
        key = x[..., :2] if "kdim" in settings else x
        return behaviour(library, layer, x, key, x, padding, need_weights, causal.isinf())

    agree(program, slack=4, strides=False)


@pytest.mark.parametrize("settings", [{}, {"norm_first": True, "activation": "gelu", "bias": False}])
def test_transformer(settings):
    def program(library):
        layer, (causal, padding) = make("Transformer", 6, 2, 2, 1, 8, 0.0, **settings)(library), masks(library)
        source, target = shaped(SEQUENCE, SEQUENCE)(library)
        hidden = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        return behaviour(library, layer, source, target, tgt_mask=causal, tgt_is_causal=True, **hidden)

    agree(program, slack=10, strides=False)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda t: t.nn.ReLU(True, 2),
        lambda t: t.nn.MaxPool2d(),
        lambda t: t.nn.Dropout(1.5),
        lambda t: t.nn.Conv2d(3, 4, 1, groups=2),
        lambda t: t.nn.Conv2d(3, 4, 1, 2, "same"),
        lambda t: t.nn.ConvTranspose2d(3, 4, 1, padding_mode="reflect"),
        lambda t: t.nn.ConvTranspose1d(4, 2, 3, 2)(t.ones(SEQUENCE), [15]),
        lambda t: t.nn.BatchNorm2d(4)(t.ones(SEQUENCE)),
        lambda t: t.nn.GroupNorm(3, 4),
        lambda t: t.nn.GRU(3, 4, proj_size=2),
        lambda t: t.nn.LSTM(5, 4)(t.ones(SEQUENCE)),
        lambda t: t.nn.LSTM(6, 4)(t.ones(IMAGE)),
        lambda t: t.nn.GRU(6, 4)(t.ones(0, 2, 6)),
        lambda t: t.nn.GRU(6, 5)(t.ones(SEQUENCE), t.ones(1, 3, 5)),
        lambda t: t.nn.GRU(6, 5)(t.ones(SEQUENCE), t.ones(1, 4, 5).double()),
        lambda t: t.nn.GRU(6, 5)(t.nn.utils.rnn.PackedSequence(t.ones(3, 6), t.tensor([2, 2]))),
        lambda t: t.nn.MultiheadAttention(6, 2)(*[t.ones(SEQUENCE)] * 3, attn_mask=t.ones(2, 2)),
        lambda t: t.nn.MultiheadAttention(6, 2)(*[t.ones(SEQUENCE)] * 3, is_causal=True),
        lambda t: t.nn.utils.rnn.pack_padded_sequence(t.ones(SEQUENCE), [1, 2, 3, 3]),
    ],
)
def test_misuse_raises_in_the_same_class(misuse):
    both_refuse(misuse)


def test_misuse_that_pytorch_refuses_with_an_assertion():
    both_refuse(lambda t: t.nn.Embedding(3, 2, padding_idx=3), AssertionError)
    both_refuse(lambda t: t.nn.MultiheadAttention(6, 4), AssertionError)


def test_a_pretrained_embedding_is_frozen():
    agree(lambda t: t.nn.Embedding.from_pretrained(t.ones(3, 2), padding_idx=0).weight)


@pytest.mark.parametrize("freeze", [True, False])
def test_a_pretrained_bag_keeps_its_settings(freeze):
    def program(t):
        bag = t.nn.EmbeddingBag.from_pretrained(t.arange(6.0).view(3, 2), freeze, mode="sum", padding_idx=1)
        return bag.weight, bag(t.tensor([[0, 1, 2]]))

    agree(program)


def test_weights_of_a_loss_are_buffers():
    agree(lambda t: list(t.nn.BCEWithLogitsLoss(t.ones(2), pos_weight=t.ones(2)).double().state_dict().items()))


def test_constructors_have_the_same_parameters():
    def described(cls):
        parameters = inspect.signature(cls).parameters.values()
        return [(each.name, each.kind, None if callable(each.default) else each.default) for each in parameters]

    classes = {name: cls for name, cls in vars(evenflow.nn).items() if isinstance(cls, type)}
    theirs = {name: described(getattr(torch.nn, name)) for name in classes}
    spelled_out = [name for name in classes if "kwargs" not in str(theirs[name])]
    assert len(spelled_out) > 100
    different = {name for name in spelled_out if described(classes[name]) != theirs[name]}
    assert different == {"AvgPool1d", "Hardtanh", "RNNCellBase"}


@pytest.mark.parametrize(
    ("layer", "inputs"), [(layer, shaped(shape)) for layer, shape in ONE_INPUT] + SEVERAL_INPUTS + RECURRENT
)
def test_layers_pickled_by_pytorch_run(layer, inputs):
    file = io.BytesIO()
    torch.save(layer(torch), file)

    def program(library):
        loaded = library.load(io.BytesIO(file.getvalue()), weights_only=False)
        library.manual_seed(0)
        return repr(loaded), loaded(*inputs(library))

    agree(program, slack=4, strides=False)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_cross_map_normalisation(size):
    # PyTorch's gradient is not that of its own result, so ours is compared with finite differences.
    layer = make("CrossMapLRN2d", size, 0.5)
    agree(lambda library: (repr(layer(library)), layer(library)(library.randn(1, 6, 2, 1))), slack=4)
    image = evenflow.randn(1, 6, 1, 1, dtype=evenflow.float64, device="numpy", requires_grad=True)
    assert evenflow.autograd.gradcheck(layer(evenflow), image)


def test_adaptive_softmax_predicts():
    def program(library):
        layer, rows = make("AdaptiveLogSoftmaxWithLoss", 4, 6, [1, 3], 2.0)(library), library.randn(9, 4) * 4
        return layer.log_prob(rows), layer.predict(rows), layer(rows[0], library.tensor(4))

    agree(program, slack=4)


LAZY = [
    (make("LazyLinear", 3), VECTORS),
    (make("LazyConv1d", 2, 3, groups=2, bias=False), SEQUENCE),
    (make("LazyConv2d", 2, 3), IMAGE),
    (make("LazyConv3d", 2, 1), VOLUME),
    (make("LazyConvTranspose1d", 2, 3, 2), SEQUENCE),
    (make("LazyConvTranspose2d", 2, 1), IMAGE),
    (make("LazyConvTranspose3d", 2, 1), VOLUME),
    *((make(f"Lazy{kind}Norm1d"), SEQUENCE) for kind in ("Batch", "Instance")),
    *((make(f"Lazy{kind}Norm2d", affine=False), IMAGE) for kind in ("Batch", "Instance")),
    *((make(f"Lazy{kind}Norm3d", track_running_stats=False), VOLUME) for kind in ("Batch", "Instance")),
]


@pytest.mark.parametrize(("layer", "shape"), LAZY, ids=str)
def test_lazy_layer(layer, shape):
    def program(library):
        first, second = layer(library).double(), layer(library).double()
        first = first if "Norm" in layer.name else copy.deepcopy(first)  # PyTorch cannot copy a lazy buffer
        before, held = (repr(first), repr(list(first.state_dict().values()))[:20]), list(first.parameters())
        output = first(library.randn(shape, dtype=library.float64))
        second.load_state_dict(first.state_dict())
        is_kept = all(old is new for old, new in zip(held, first.parameters(), strict=True))
        return before, is_kept, repr(first), output, list(second.state_dict().values())

    agree(program, slack=4, strides=False)


@pytest.mark.parametrize(("writer", "reader"), [(torch, evenflow), (evenflow, torch)], ids=["in", "out"])
def test_a_lazy_layer_opens_in_the_other_library(writer, reader):
    writer.save(writer.nn.LazyLinear(3), file := io.BytesIO())
    layer = reader.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert layer(reader.ones(5, 2)).shape == (5, 3)
    assert type(layer) is reader.nn.Linear


@pytest.mark.parametrize(
    "misuse",
    [
        lambda t: t.nn.UninitializedParameter() + 1,
        lambda t: t.nn.UninitializedBuffer().shape,
        lambda t: t.nn.LazyConv1d(2, 1, groups=2)(t.ones(1, 3, 1)),
        lambda t: t.nn.FractionalMaxPool2d(2),
        lambda t: t.nn.AdaptiveLogSoftmaxWithLoss(4, 4, [2, 2]),
        lambda t: t.nn.AdaptiveLogSoftmaxWithLoss(4, 4, [2])(t.ones(1, 4), t.tensor([4])),
        lambda t: t.nn.factory_kwargs({"colour": 1}),
        lambda t: t.nn.utils.skip_init(t.nn.ReLU),
        lambda t: t.nn.Module(1),
        lambda t: t.nn.ReLU().compile(nonsense=1),
        lambda t: t.compile(abs, nonsense=1),
    ],
)
def test_more_misuse_raises_in_the_same_class(misuse):
    both_refuse(misuse)


def test_small_helpers():
    def program(t):
        t.manual_seed(0)
        utils, entries = t.nn.utils, t.nn.ParameterDict({"b": t.ones(1), "a": t.zeros(1)})
        skipped, packed = utils.skip_init(t.nn.Linear, 2, 3), utils.rnn.pack_sequence([t.ones(2, 1)])
        image, volume = t.nn.Conv2d(2, 2, 2), t.nn.Conv3d(2, 2, 2)
        return (
            (skipped.weight.shape, str(skipped.weight.device), t.rand(1)),
            utils.convert_conv2d_weight_memory_format(t.nn.Container(inner=image), t.channels_last).inner.weight,
            utils.convert_conv3d_weight_memory_format(volume, t.channels_last_3d).weight,
            [getattr(packed, name)().data for name in ("double", "half", "long", "int", "short", "char", "byte")],
            utils.rnn.invert_permutation(t.tensor([2, 0, 1])),
            (list(entries.copy()), list(entries | entries.fromkeys("zc")), entries.popitem(), list(entries)),
            sorted(t.nn.factory_kwargs({"device": "cpu", "factory_kwargs": {"dtype": None}})),
        )

    agree(program)
