"""The fast path's scores have the law of a loop that draws every weight, on models built to tell."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch import nn

from riskcert import Gaussian, Laplace
from riskcert.neural.devices import CPU, full_precision
from riskcert.neural.families.rotated import RotatedFactor
from riskcert.neural.fast import kernels
from riskcert.neural.fast.noise import Noise
from riskcert.neural.fast.placed import Placed
from riskcert.neural.fast.sampler import NetworkSampler
from riskcert.neural.fast.sealed import Sealed
from riskcert.neural.network import call
from riskcert.neural.rows import Rows

WIDE = 24
ROWS = 3


class Model(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.code = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.code(self, x)


def dense(inputs=WIDE, outputs=WIDE, **options):
    return nn.Linear(inputs, outputs, **options)


def vectors():
    return torch.randn(ROWS, WIDE)


def tokens(count=3):
    """Nearly equal, so that shared noise adds up where independent noise would average out."""
    return torch.randn(ROWS, 1, WIDE) + 0.3 * torch.randn(ROWS, count, WIDE)


def images(channels, *lengths):
    return 1 + 0.5 * torch.randn(ROWS, channels, *lengths)


def pooled(layer):
    """Unequal weights, so that misplaced positions show."""

    def forward(m, x):
        y = m.a(x).flatten(2)
        return (y * torch.linspace(-0.5, 2, y.shape[2])).sum(2)[:, :2]

    return Model(forward, a=layer)


def scaled(model, shape_of):
    return Gaussian(
        model, {n: 0.02 + 0.6 * torch.rand(shape_of(p)) ** 3 for n, p in model.named_parameters()}
    )


def each(model):
    return scaled(model, lambda p: p.shape)


def by_output(model):
    return scaled(model, lambda p: (len(p), *[1] * (p.ndim - 1)))


def by_input(model):
    return scaled(model, lambda p: (1, *p.shape[1:2], *[1] * (p.ndim - 2)))


def one(model):
    return Gaussian(model, 0.2)


def rotated(model):
    plain = one(model)
    mean = plain.factors["a.weight"].mean
    basis = torch.linalg.qr(torch.randn(mean[0].numel(), 4, dtype=torch.float64))[0]
    factor = RotatedFactor(mean, basis, 2 * torch.rand(len(mean), 4), torch.tensor(0.1))
    return Gaussian.assemble(plain.network, {**plain.factors, "a.weight": factor}, plain.history)


def mlp():
    return Model(lambda m, x: m.b(m.a(x).relu()), a=dense(), b=dense(outputs=2))


def over_tokens():
    return Model(lambda m, x: (m.a(x).sum(1) - 0.5 * m.a.out_features**0.5 * x[:, 0])[:, :2], a=dense())


def used_twice():
    return Model(lambda m, x: (m.a(x) - m.a(0.9 * x))[:, :2], a=dense())


def tied():
    model = Model(lambda m, x: (m.a(x) + m.b(x))[:, :2], a=dense(), b=dense())
    model.b.weight = model.a.weight
    return model


def shared_bias():
    model = Model(lambda m, x: (m.a(x / 9) + m.b(x / 9))[:, :2], a=dense(), b=dense())
    model.b.bias = model.a.bias
    return model


def bag():
    return Model(lambda m, x: m.a(x).sum(1), a=nn.Embedding(20, 2))


def tied_embedding():
    return Model(lambda m, x: F.linear(m.a(x).mean(1), m.a.weight)[:, :2], a=nn.Embedding(20, 6))


def ids():
    return torch.tensor([[1, 1, 1, 1], [0, 1, 0, 7], [3, 2, 1, 0]])


def attention(query):
    def forward(m, x):
        return m.a(query(x), x, x)[0].sum(1)[:, :2]

    return Model(forward, a=nn.MultiheadAttention(WIDE, 2, batch_first=True))


def encoder(padding=None, **options):
    def forward(m, x):
        mask = None if padding is None else (x[..., 0] > 99).logical_or(torch.tensor(padding))
        return m.a(x, src_key_padding_mask=mask).sum(1)[:, :2]

    layer = nn.TransformerEncoderLayer(WIDE, 2, WIDE, batch_first=True)
    return Model(forward, a=nn.TransformerEncoder(layer, 1, **options))


def residual():
    def forward(m, x):
        y = m.norm(m.a(x))
        y += x
        return m.b(F.max_pool2d(m.groups(y).relu_(), 2).view(len(x), -1))

    norm = nn.BatchNorm2d(4)
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.1, 3)
    return Model(
        forward, a=nn.Conv2d(4, 4, 3, padding=1), norm=norm, groups=nn.GroupNorm(2, 4), b=dense(16, 2)
    )


def added_in_place():
    def forward(m, x):
        y = x.tanh()
        y += m.a(y)
        return y[:, :2]

    return Model(forward, a=dense())


def branching(on_noise):
    def forward(m, x):
        y = m.a(x)
        turn = ((y if on_noise else x)[:, 0] > 0).tolist()
        return torch.stack([y[i] - m.a(x)[i] if turn[i] else y[i] for i in range(len(x))])[:, :2] + m.b(x)

    return Model(forward, a=dense(), b=dense(outputs=2))


def signed():
    return vectors().index_put_((torch.arange(ROWS), torch.tensor(0)), torch.tensor([-1.0, 1, -1]))


def inner_vmap():
    return Model(lambda m, x: torch.vmap(m.a, 1)(x).sum(0)[:, :2], a=dense())


def as_an_extension(x, weight):
    with torch._C.DisableTorchFunction():
        return x @ weight.t()


def bert():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": WIDE, "intermediate_size": WIDE, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=20, max_position_embeddings=8, initializer_range=0.2, **sizes)
    model = transformers.BertForSequenceClassification(config)
    nn.init.normal_(model.bert.embeddings.token_type_embeddings.weight)  # This makes the tokens alike.
    nn.init.eye_(model.bert.pooler.dense.weight)
    return Gaussian(model, {n: 0.2 if "value.weight" in n else 0.01 for n, _ in model.named_parameters()})


def text():
    return {"input_ids": ids(), "attention_mask": torch.tensor([[1, 1, 0, 0], [1, 1, 1, 1], [1, 0, 0, 0]])}


def conv(*args, **options):
    return pooled(nn.Conv2d(*args, **options))


REFERENCE = None
ALL = {"a.weight", "a.bias"}
BIAS = {"a.bias"}

# The posterior, the rows, and the parameters that need real weights (or a test of them).
CASES = {
    "dense": (lambda: one(mlp()), vectors, set()),
    "dense, a scale for each weight": (lambda: each(mlp()), vectors, set()),
    "dense in float64": (lambda: each(mlp().double()), vectors, set()),
    "dense, rotated": (lambda: rotated(mlp()), vectors, set()),
    "dense, Laplace": (lambda: Laplace(mlp(), 0.2), vectors, ALL | {"b.weight", "b.bias"}),
    "a bias alone": (lambda: Gaussian(mlp(), {"a.bias": 1.0}), vectors, BIAS),
    "a frozen end": (lambda: Gaussian(mlp(), {"a.weight": 0.3}), vectors, set()),
    "a frozen start": (lambda: Gaussian(mlp(), {"b.weight": 0.3}), vectors, set()),
    "a layer used twice": (lambda: one(used_twice()), vectors, ALL),
    "tied weights": (lambda: one(tied()), vectors, ALL | {"b.bias"}),
    "a shared bias": (lambda: one(shared_bias()), vectors, BIAS),
    "a parent reads the weight": (
        lambda: one(Model(lambda m, x: (m.a(x) + x @ m.a.weight.T)[:, :2], a=dense())),
        vectors,
        ALL,
    ),
    "a parent reads its data": (
        lambda: one(Model(lambda m, x: (m.a(x) + x @ m.a.weight.data.T)[:, :2], a=dense())),
        vectors,
        REFERENCE,
    ),
    "compiled code reads the weight": (
        lambda: one(Model(lambda m, x: (m.a(x) + as_an_extension(x, m.a.weight))[:, :2], a=dense())),
        vectors,
        lambda drawn: drawn in (REFERENCE, ALL),
    ),
    "a cast that changes nothing": (
        lambda: one(Model(lambda m, x: F.linear(x, m.a.weight.to(x.dtype), m.a.bias), a=dense(outputs=2))),
        vectors,
        set(),
    ),
    "weight norm": (
        lambda: one(Model(lambda m, x: m.a(x), a=nn.utils.parametrizations.weight_norm(dense(outputs=2)))),
        vectors,
        lambda drawn: drawn is None or len(drawn) == 3,
    ),
    "tokens": (lambda: one(over_tokens()), tokens, BIAS),
    "equal tokens": (lambda: one(over_tokens()), lambda: tokens(1).repeat(1, 3, 1), BIAS),
    "a token of zeros": (lambda: one(over_tokens()), lambda: F.pad(tokens(2), (0, 0, 1, 0)), BIAS),
    "tokens, scales by output": (lambda: by_output(over_tokens()), tokens, BIAS),
    "tokens, scales by input": (lambda: by_input(over_tokens()), tokens, BIAS),
    "tokens, a scale for each weight": (lambda: each(over_tokens()), tokens, ALL),
    "tokens, rotated": (lambda: rotated(over_tokens()), tokens, ALL),
    "many tokens": (lambda: one(over_tokens()), lambda: tokens(40), ALL),
    "repeated ids": (lambda: each(bag()), ids, set()),
    "repeated ids, Laplace": (lambda: Laplace(bag(), 0.5), ids, set()),
    "a tied embedding": (lambda: Gaussian(tied_embedding(), 1.0), ids, {"a.weight"}),
    "self-attention": (lambda: one(attention(lambda x: x)), tokens, {"a.in_proj_bias", "a.out_proj.bias"}),
    "cross-attention": (
        lambda: one(attention(lambda x: x[:, :1])),
        tokens,
        {"a.in_proj_weight", "a.in_proj_bias"},
    ),
    "an encoder": (lambda: one(encoder()), tokens, lambda drawn: "a.layers.0.linear1.weight" not in drawn),
    "an encoder with a mask": (
        lambda: one(encoder([False, False, True], enable_nested_tensor=False)),
        tokens,
        lambda drawn: "a.layers.0.linear1.weight" not in drawn,
    ),
    "an encoder that drops padding": (lambda: one(encoder([False, False, True])), tokens, REFERENCE),
    "an encoder that drops padding unchecked": (
        lambda: one(encoder([False, False, True], mask_check=False)),
        tokens,
        REFERENCE,
    ),
    "BERT": (bert, text, lambda drawn: not any("dense.weight" in n or "word" in n for n in drawn)),
    "a convolution": (lambda: each(conv(2, 4, (3, 2), (2, 1), (0, 1))), lambda: images(2, 6, 5), ALL),
    "groups and dilation": (lambda: one(conv(4, 6, 2, dilation=2, groups=2)), lambda: images(4, 5, 5), ALL),
    "depthwise in one dimension": (
        lambda: one(pooled(nn.Conv1d(3, 3, 3, groups=3, padding=2, padding_mode="reflect"))),
        lambda: images(3, 6),
        ALL,
    ),
    "pooling in one dimension": (
        lambda: one(pooled(nn.Sequential(nn.Conv1d(3, 4, 2), nn.MaxPool1d(3, 2, ceil_mode=True)))),
        lambda: images(3, 9),
        {"a.0.weight", "a.0.bias"},
    ),
    "uneven padding": (lambda: one(conv(8, 16, 2, padding="same")), lambda: images(8, 2, 2), ALL),
    "a rotated convolution": (lambda: rotated(conv(2, 4, 2)), lambda: images(2, 3, 3), ALL),
    "few patches": (lambda: one(conv(8, 16, (3, 2), (2, 1), (1, 0), (1, 2))), lambda: images(8, 4, 4), BIAS),
    "few patches, scales by input": (
        lambda: by_input(conv(8, 16, 3, padding="same", padding_mode="circular")),
        lambda: images(8, 2, 2),
        BIAS,
    ),
    "few patches in three dimensions": (
        lambda: one(pooled(nn.Conv3d(4, 16, (2, 3, 1), padding=(0, 1, 0), bias=False))),
        lambda: images(4, 3, 2, 1),
        set(),
    ),
    "one patch": (lambda: each(conv(3, 2, 3, 2, 1)), lambda: images(3, 2, 2), set()),
    "one patch, rotated": (lambda: rotated(conv(3, 2, 2)), lambda: images(3, 2, 2), set()),
    "transposed": (lambda: one(pooled(nn.ConvTranspose2d(2, 2, 2))), lambda: images(2, 2, 2), ALL),
    "norms and a residual": (lambda: one(residual()), lambda: images(4, 4, 4), lambda drawn: len(drawn) == 6),
    "noise added in place": (lambda: one(added_in_place()), vectors, set()),
    "a branch on the row": (lambda: one(branching(on_noise=False)), signed, ALL),
    "a branch on the noise": (lambda: one(branching(on_noise=True)), signed, REFERENCE),
    "a vmap of its own": (lambda: one(inner_vmap()), tokens, REFERENCE),
    "an LSTM": (
        lambda: one(Model(lambda m, x: m.a(x)[0][:, -1], a=nn.LSTM(WIDE, 2, batch_first=True))),
        tokens,
        REFERENCE,
    ),
}


def plain_scores(posterior, batch, draws):
    model = copy.deepcopy(posterior.network.module)
    weights = {
        name: f.mean + f.offsets(lambda f=f: torch.randn(draws, *f.mean.shape, dtype=torch.float64))
        for name, f in posterior.factors.items()
    }
    parameters, scores = dict(model.named_parameters()), []
    for draw in range(draws):
        for name, drawn in weights.items():
            parameters[name].copy_(drawn[draw])
        scores.append(call(model, batch))
    return torch.stack(scores, 1)


def compared(name):
    """The sampler, its scores, and the smallest p-value of the tests that they have the plain loop's law."""
    torch.manual_seed(0)
    posterior, x = CASES[name][0](), CASES[name][1]()
    rows = Rows.of((x, np.zeros(ROWS)))
    sampler = NetworkSampler(Placed(posterior, CPU), rows)
    with full_precision(CPU):
        repeats = 300 if sampler.drawn is None else 1500
        fast = sampler.scores(np.arange(ROWS), repeats, Noise(np.random.default_rng(0), CPU)).numpy()
        plain = plain_scores(posterior, rows.batch(slice(None)), 600).numpy()
    p_values = []
    for direction in [(1, 0), (0, 1), (1, 1), (1, -1)]:
        a, b = fast @ direction, plain @ direction
        p_values += [*stats.ks_2samp(a, b, axis=1, method="asymp").pvalue, *stats.levene(a, b, axis=1).pvalue]
    return sampler, fast, min(p_values)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_the_law_is_the_plain_loops(name):
    sampler, scores, p_value = compared(name)
    expected = CASES[name][2]
    assert expected(sampler.drawn) if callable(expected) else sampler.drawn == expected
    assert p_value > 1e-5
    # No noise is shared between the rows of a batch, or between a row's draws.
    ranks = stats.rankdata(scores[..., 0], axis=1)
    correlations = np.corrcoef([*ranks[:, 1:], *ranks[:, :-1]]) - np.eye(2 * ROWS)
    assert np.abs(correlations).max() < 4.5 / np.sqrt(ranks.shape[1])


@pytest.mark.parametrize("name", ["tokens", "few patches", "self-attention", "BERT"])
def test_independent_noise_for_each_token_would_be_caught(name, monkeypatch):
    monkeypatch.setattr(kernels, "_gram_root", lambda x: x.norm(dim=-1).diag_embed())
    assert compared(name)[2] < 1e-8


@pytest.mark.parametrize("name", ["a layer used twice", "tied weights", "a shared bias", "a tied embedding"])
def test_fresh_noise_at_a_second_use_would_be_caught(name, monkeypatch):
    monkeypatch.setattr(Sealed, "claim", lambda self: self.centre)
    assert compared(name)[2] < 1e-8


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_the_onednn_product_is_a_product(monkeypatch):
    monkeypatch.setattr(kernels, "ONEDNN_PRODUCTS", True)
    x, matrix = torch.randn(30, 10, 1, 200), torch.randn(200, 100)
    for right in (matrix, matrix.T.contiguous().T):
        torch.testing.assert_close(kernels.product(x, right), x @ matrix, atol=1e-4, rtol=0)


def test_equal_tokens_get_equal_noise():
    model = Model(lambda m, x: m.a(x).diff(dim=1)[:, 0, :2], a=dense())
    sampler = NetworkSampler(Placed(one(model), CPU), Rows.of((tokens(1).repeat(1, 3, 1), np.zeros(ROWS))))
    assert sampler.drawn == BIAS
    assert sampler.scores(np.arange(ROWS), 500, Noise(np.random.default_rng(0), CPU)).abs().max() < 2e-6


@pytest.mark.parametrize(("size", "scale"), [(1e-20, 1e-10), (1e22, 1.0)])
def test_noise_survives_where_its_square_leaves_float32(size, scale):
    model = dense(4, 2, bias=False)
    nn.init.zeros_(model.weight)
    sampler = NetworkSampler(Placed(Gaussian(model, scale), CPU), Rows.of((torch.full((1, 4), size), [0])))
    scores = sampler.scores(np.arange(1), 4000, Noise(np.random.default_rng(0), CPU))
    assert float(scores.double().std()) == pytest.approx(2 * size * scale, rel=0.05, abs=0)


def test_a_branch_that_the_probe_missed_keeps_its_law():
    """Row 1 alone reuses the layer, so that its noise cancels. Row 2 alone branches on the noise."""

    def forward(m, x):
        y = m.a(x)
        kinds = x[:, 0].long().tolist()
        return torch.stack(
            [
                y[i] - m.a(x)[i] if k == 1 else y[i] * bool(y[i, 0] > 0) if k == 2 else y[i]
                for i, k in enumerate(kinds)
            ]
        )

    x = torch.zeros(100, WIDE)
    x[1, 0], x[2, 0] = 1, 2
    model = Model(forward, a=dense(outputs=2))
    sampler = NetworkSampler(Placed(Gaussian(model, 100.0), CPU), Rows.of((x, np.zeros(100))))
    noise = Noise(np.random.default_rng(0), CPU)
    assert sampler.drawn == set()
    usual, reusing = sampler.scores(np.array([0, 1]), 400, noise)
    assert usual.std() > 80 and not reusing.any()
    assert 0.4 < (sampler.scores(np.array([2]), 400, noise)[0, :, 0] == 0).float().mean() < 0.6


def test_a_row_that_is_all_padding_scores_as_the_fused_layer_does():
    layer = nn.TransformerEncoderLayer(WIDE, 2, WIDE, batch_first=True)
    model = Model(lambda m, x: m.a(x, src_key_padding_mask=x[..., 0] == 0)[:, 0, :2], a=layer).eval()
    x = torch.randn(100, 3, WIDE)
    x[1] = 0
    sampler = NetworkSampler(Placed(one(model), CPU), Rows.of((x, np.zeros(100))))
    with torch.no_grad():
        scores = sampler.scores(np.arange(3), 2, Noise(np.random.default_rng(0), CPU))
        assert sampler.drawn and scores[:, 0].isnan().equal(model(x[:3]).isnan())


def test_the_normals_have_whole_tails():
    values = Noise(np.random.default_rng(0), CPU)((2**24,), torch.float32).numpy()
    edges = np.array([-np.inf, -4.5, -4, -3.6, -3.45, -3, -2, -1, -0.1, 0])
    edges = np.concatenate([edges, -edges[-2::-1]])
    counts = np.diff([np.count_nonzero(values < edge) for edge in edges])
    assert stats.chisquare(counts, np.diff(stats.norm.cdf(edges)) * len(values)).pvalue > 1e-4
    assert abs(np.corrcoef(values[:-1:16], values[1::16])[0, 1]) < 0.004


def test_the_normals_reach_past_pytorchs_limit():
    class Extreme(np.random.Generator):
        def random(self, size):
            return np.full(size, 1 - 2.0**-53)

    assert Noise(Extreme(np.random.PCG64(0)), CPU)((2**16,), torch.float32).abs().max() > 9
