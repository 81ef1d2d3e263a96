import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from riskcert import Gaussian
from riskcert.neural.devices import CPU
from riskcert.neural.fast.padding import without_padding
from riskcert.neural.fast.placed import Placed
from riskcert.neural.fast.sampler import NetworkSampler
from riskcert.neural.rows import Rows

WIDTH = 20


class Pooled(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.pool, self.table, self.head = pool, nn.Embedding(30, 8), nn.Linear(8, 2)

    def forward(self, input_ids, attention_mask):
        return self.head(self.pool(self.table(input_ids), attention_mask[..., None]))


def masked_mean(x, mask):
    return (x * mask).sum(1) / mask.sum(1).clamp(min=1)


def bert():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.BertConfig(
        vocab_size=30, max_position_embeddings=32, initializer_range=1.0, **sizes
    )
    return transformers.BertForSequenceClassification(config)


def samplers(model):
    """The rows are short, long, empty, padded on the left and masked in the middle."""
    mask = torch.arange(WIDTH) < torch.tensor([2, 20, 9, 0, 8, 12, 3, 15, 4, 14])[:, None]
    mask[-2], mask[-1, 3:12] = mask[-2].flip(0), False
    x = {"input_ids": torch.randint(1, 30, mask.shape) * mask, "attention_mask": mask.long()}
    whole = NetworkSampler(Placed(Gaussian(model, 0.2), CPU), Rows.of((x, np.arange(10) % 2)))
    return whole, without_padding(whole)


@pytest.mark.parametrize("model", [lambda: Pooled(masked_mean), bert])
def test_cut_rows_err_as_whole_rows_do(model):
    torch.manual_seed(0)
    whole, cut = samplers(model())
    assert cut.costs.pair < whole.costs.pair
    rows, visits = np.arange(10), 1000 + np.arange(10)
    errors = [
        np.bincount(np.repeat(rows, visits), sampler.pair_losses(rows, visits, np.random.default_rng(seed)))
        for seed, sampler in enumerate((whole, cut))
    ]
    assert np.ptp(errors[0]) > 300
    for counts, draws in zip(np.transpose(errors), visits, strict=True):
        assert stats.fisher_exact([counts, draws - counts]).pvalue > 1e-4


@pytest.mark.parametrize(
    "pool",
    [
        lambda x, mask: x.mean(1),
        lambda x, mask: (x * mask).mean(1),
        lambda x, mask: masked_mean(x, mask) + 1e-5 * x[:, -1],
        lambda x, mask: (x * mask).view(-1, WIDTH, 8).sum(1),
    ],
    ids=["reads it", "counts it", "barely reads it", "needs the width"],
)
def test_padding_stays_if_the_model_notices_it(pool):
    torch.manual_seed(0)
    whole, cut = samplers(Pooled(pool))
    assert cut is whole
