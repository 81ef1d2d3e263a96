"""`gibbs_error` and its relatives, against errors that are known exactly."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from riskcert import Gaussian, Laplace, RiskcertError, gibbs_error, losses
from riskcert.bounds.rules.sampling import Blocks, Pairs
from riskcert.neural.fast import workload
from riskcert.neural.gibbs import sample_gibbs, sampled_losses
from riskcert.neural.rows import Rows
from riskcert.sampling import plans
from riskcert.streams import Purpose

SCALE = 0.3


@pytest.fixture
def problem():
    """A linear model of two classes on rows sorted by label, with each row's Gibbs error."""
    torch.manual_seed(0)
    model, x = nn.Linear(5, 2), torch.randn(300, 5)
    margins = model(x).detach().diff()[:, 0]
    y = (margins + 0.3 * torch.randn(300) > 0).long()
    spread = SCALE * (2 * (x.square().sum(1) + 1)).sqrt()
    order = y.argsort()
    return model, (x[order], y[order]), stats.norm.cdf(-margins * (2 * y - 1) / spread)[order]


class Unbatchable(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return torch.from_numpy(self.model(x).detach().numpy())


class Counting(nn.Module):
    """Counts, outside itself, the rows that reach it. Under `vmap` they are more than it can see."""

    rows = 0

    def forward(self, x):
        return Count.apply(x)


class Count(torch.autograd.Function):
    @staticmethod
    def forward(x):
        Counting.rows += x.shape[:-1].numel()
        return x.clone()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def vmap(info, in_dims, x):
        return Count.apply(x), in_dims[0]


@pytest.mark.parametrize("draws", [1, 250, 400_000])
def test_draws_are_exact_and_the_mean_is_the_gibbs_error(problem, draws):
    model, data, errors = problem
    result = gibbs_error(Gaussian(model, SCALE), data, draws=draws, seed=0)
    assert result.draws == draws and result.step.delta == Fraction(1, 200)
    assert stats.binomtest(result.step.errors, draws, errors.mean()).pvalue > 0.001
    assert result.upper == pytest.approx(
        stats.binomtest(result.step.errors, draws, alternative="less").proportion_ci(0.995).high, rel=1e-6
    )


@pytest.mark.parametrize(("wrap", "rule"), [(lambda model: model, Pairs), (Unbatchable, Blocks)])
def test_a_tolerance_is_met_and_the_step_replays(problem, wrap, rule):
    model, data, errors = problem
    posterior = Gaussian(wrap(model), SCALE)
    result = gibbs_error(posterior, data, tolerance=0.01, seed=3)
    assert isinstance(result.step, rule) and 0.005 < result.upper - result.mean <= 0.01
    assert result.mean - 0.015 < errors.mean() < result.upper
    assert gibbs_error(posterior, data, plan=result.step, seed=3) == result


@pytest.mark.parametrize("room", [40, 2**21])
def test_each_listed_row_gets_its_own_loss_at_any_batch_size(problem, room, monkeypatch):
    monkeypatch.setattr(workload, "_ACTIVATIONS_AT_ONCE", room * 20)
    model, data, errors = problem
    visits = np.arange(300) % 7 * 60
    index = np.random.default_rng(0).permutation(np.repeat(np.arange(300), visits))
    found = sampled_losses(Gaussian(model, SCALE), Rows.of(data), index, seed=0, purpose=Purpose.SAMPLING)
    seen = visits > 0
    z = (np.bincount(index, found, 300) - visits * errors)[seen] / np.sqrt(visits * errors * (1 - errors))[
        seen
    ]
    assert abs(z.mean()) < 0.2 and 0.85 < z.std() < 1.15


def test_seeds_and_purposes_have_their_own_streams_and_global_state_is_left_alone(problem):
    model, data, _ = problem
    posterior, before = Gaussian(model, SCALE), (torch.get_rng_state(), np.random.get_state()[1])

    def errors(seed, purpose=Purpose.SAMPLING):
        step = sample_gibbs(
            posterior, Rows.of(data), delta=Fraction(1, 9), seed=seed, draws=10**5, purpose=purpose
        )
        return step.errors

    assert errors(1) == errors(1)
    assert len({errors(1), errors(1 + 2**32), errors(1, Purpose.VERIFICATION)}) == 3
    assert gibbs_error(posterior, data, draws=5).seed != gibbs_error(posterior, data, draws=5).seed
    assert torch.get_rng_state().equal(before[0]) and (np.random.get_state()[1] == before[1]).all()


def test_autocast_and_training_mode_change_nothing(problem):
    model, data, _ = problem
    expected = gibbs_error(
        Gaussian(nn.Sequential(nn.Dropout(), model).eval(), 0.01), data, draws=10**5, seed=0
    )
    with torch.autocast("cpu"):
        found = gibbs_error(
            Gaussian(nn.Sequential(nn.Dropout(), model).train(), 0.01), data, draws=10**5, seed=0
        )
    assert found == expected


@pytest.mark.parametrize("end", [nn.Identity, lambda: nn.LayerNorm(2, elementwise_affine=False)])
def test_a_frozen_body_runs_once_for_each_row(problem, end):
    model, data, errors = problem
    posterior = Gaussian(nn.Sequential(Counting(), model, end()), {"1.weight": SCALE, "1.bias": SCALE})
    Counting.rows = 0
    step = sample_gibbs(posterior, Rows.of(data), delta=Fraction(1, 9), seed=0, draws=600_000)
    assert Counting.rows < 300 + 40
    assert stats.binomtest(step.errors, step.draws, errors.mean()).pvalue > 0.001


def test_a_plan_on_kept_features_replays_without_them(problem):
    model, data, _ = problem
    posterior = Gaussian(nn.Sequential(nn.Linear(5, 5), model), {"1.weight": SCALE})
    result = gibbs_error(posterior, data, tolerance=0.08, seed=0)
    assert gibbs_error(posterior, data, plan=result.step, seed=0) == result


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_kept_features_are_those_of_the_fused_encoder():
    """It gives zeros at padded places, unless something watches its operations."""

    class Pooled(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)
            self.head = nn.Linear(8, 3)

        def forward(self, x):
            return self.head(self.encoder(x, src_key_padding_mask=x[..., 0] == 0).sum(1))

    torch.manual_seed(0)
    model, x = Pooled().eval(), nn.functional.pad(torch.randn(100, 1, 8), (0, 0, 0, 5))
    with torch.no_grad():
        data = x, model(x).argmax(1)
    assert gibbs_error(Gaussian(model, {"head.weight": 1e-9}), data, draws=200, seed=0).mean == 0


def test_scores_that_hold_a_nan_are_errors():
    class Root(nn.Linear):
        def forward(self, x):
            return super().forward(x).sqrt()

    model = Root(1, 2, bias=False)
    nn.init.zeros_(model.weight)
    result = gibbs_error(Gaussian(model, 1.0), (torch.ones(9, 1), torch.zeros(9)), draws=20_000, seed=0)
    assert result.mean == pytest.approx(7 / 8, abs=0.01)


@pytest.mark.parametrize("wrap", [lambda model: model, Unbatchable])
def test_a_regression_loss_with_groups(wrap):
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    data, groups = (torch.tensor([[1.0], [0], [0], [0]]), torch.zeros(4)), ["a", "b", "b", "b"]
    loss = losses.ClippedAbsolute(10)
    result = gibbs_error(Gaussian(wrap(model), 1.0), data, tolerance=0.004, loss=loss, groups=groups, seed=0)
    assert result.mean - 0.004 < np.sqrt(2 / np.pi) / 20 < result.upper <= result.mean + 0.004


class Made(torch.utils.data.Dataset):
    def __init__(self, data, jitter=0.0):
        self.data, self.jitter = data, jitter

    def __len__(self):
        return len(self.data[1])

    def __getitem__(self, row):
        return self.data[0][row] + self.jitter * torch.randn(5), self.data[1][row]


def test_a_dataset_and_a_mapped_file_give_the_arrays_counts(problem, tmp_path):
    model, data, _ = problem
    np.save(tmp_path / "x.npy", data[0])
    sources = [data, Made(data), (np.load(tmp_path / "x.npy", mmap_mode="r"), data[1])]
    first, *others = (gibbs_error(Gaussian(model, SCALE), source, draws=5000, seed=0) for source in sources)
    assert others == [first, first]
    with pytest.raises(RiskcertError, match="augmentation"):
        gibbs_error(Gaussian(model, SCALE), Made(data, 0.1), draws=5000)


def test_memory_doesnt_grow_with_the_draws(problem, monkeypatch):
    monkeypatch.setattr(plans, "MOST_CHUNK_DRAWS", 2**15)
    monkeypatch.setattr("riskcert.neural.fast.placed._KEPT_BYTES", 0)
    model, data, _ = problem
    peaks = []
    for draws in (2**19, 2**22):
        tracemalloc.start()
        gibbs_error(Gaussian(model, SCALE), data, draws=draws, seed=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_a_checkpoint_serves_only_its_own_run(problem, tmp_path):
    model, (x, y), _ = problem
    same = {
        "posterior": Gaussian(model, SCALE),
        "data": (x, y),
        "draws": 2000,
        "checkpoint": tmp_path / "run",
    }
    first = gibbs_error(**same)
    assert gibbs_error(**same | {"posterior": Gaussian(model, SCALE)}) == first
    changes = {
        "posterior": {"posterior": Gaussian(model, SCALE / 2)},
        "posterior\\.": {"posterior": Laplace(model, SCALE)},
        "data": {"data": (x, 1 - y)},
        "loss": {"loss": losses.CostMatrix([[0, 1], [0.5, 0]])},
        "delta": {"delta": 0.5},
        "draws": {"draws": 2001},
        "seed": {"seed": first.seed + 1},
    }
    for what, change in changes.items():
        with pytest.raises(RiskcertError, match=f"differs in its .*{what}"):
            gibbs_error(**same | change)


def test_a_model_that_mixes_its_rows_is_refused(problem):
    class Centred(nn.Linear):
        def forward(self, x):
            return super().forward(x - x.mean(0))

    with pytest.raises(RiskcertError, match="neighbours"):
        gibbs_error(Gaussian(Centred(5, 2), SCALE), problem[1], draws=10)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("model", ["cnn", "resnet18"])
def test_a_gpu_counts_what_the_cpu_counts(model):
    import models

    torch.manual_seed(0)
    network, x = getattr(models, model)().eval(), torch.rand(200, 1, 28, 28)
    problem = Gaussian(network, 0.003), (x, network(x).argmax(1))
    errors = [
        gibbs_error(*problem, draws=3000, seed=0, device=device).step.errors for device in ("cpu", "cuda")
    ]
    assert stats.fisher_exact([[count, 3000 - count] for count in errors]).pvalue > 1e-4
