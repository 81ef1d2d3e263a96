"""Hugging Face classifiers as priors: dict batches, attention masks and `.logits`."""

import numpy as np
import pytest
import torch
import transformers
from torch.overrides import TorchFunctionMode
from toy_problems import seeded

import riskcert

QUICK = {"pretrained": True, "epochs": 10, "draws": 400, "seed": 0}


def classifier():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=12, max_position_embeddings=8, initializer_range=0.3, **sizes)
    return seeded(lambda: transformers.BertForSequenceClassification(config))


def texts(rows=400):
    rng = np.random.default_rng(0)
    y, ids = rng.integers(2, size=rows), rng.integers(3, 12, size=(rows, 6))
    ids[:, :2] = 1 + y[:, None]
    mask = (np.arange(6) < rng.integers(2, 7, size=(rows, 1))).astype(int)
    return {"input_ids": torch.tensor(ids * mask), "attention_mask": torch.tensor(mask)}, y


class RowCounter(TorchFunctionMode):
    rows = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.nn.functional.embedding and len(args[1]) == 12:
            self.rows += len(args[0])
        return func(*args, **(kwargs or {}))


def test_a_frozen_body_runs_about_once_for_each_row(tmp_path):
    model, data = classifier(), texts(3000)
    model.bert.requires_grad_(False)
    with RowCounter() as counter:
        ensemble = riskcert.self_certify(
            model, data, prior_epochs=5, **QUICK | {"draws": 20_000}
        ).derandomize()
    assert 3000 <= counter.rows < 3600
    assert ensemble.bound < 0.05
    ensemble.save(tmp_path / "out")
    assert "recounted exactly" in str(riskcert.verify(tmp_path / "out", data, classifier()))
    assert (riskcert.load(tmp_path / "out", classifier()).predict(data[0]).numpy() != data[1]).mean() < 0.05


@pytest.mark.parametrize("random", ["all", ["bert.encoder.layer.0.output", "classifier"]])
def test_more_than_the_head_may_be_random(random):
    result = riskcert.self_certify(classifier(), texts(), random=random, prior_epochs=5, **QUICK)
    assert "bert.encoder.layer.0.output.dense.weight" in result.posterior.factors
    assert ("bert.pooler.dense.bias" in result.posterior.factors) == (random == "all")
    assert result.bound < 0.25
