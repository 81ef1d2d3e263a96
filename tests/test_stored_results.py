"""Results saved by earlier releases open whole. Add to `stored/`; never regenerate what is there."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import riskcert
from riskcert import stored
from riskcert.images.features import FEATURE_MAPS

STORED = Path(__file__).parent / "stored"
EXPECTED = json.loads((STORED / "expected.json").read_text())
FOLDERS = sorted(path.name for path in STORED.iterdir() if path.is_dir())


def data_for(name):
    table = pd.read_csv(STORED / "rows.csv")
    y = table.pop("label")
    if name.startswith("table"):
        return table, y
    x = table.to_numpy(np.float32)
    if name == "holdout":
        return (x[:, 0] > 1).astype(int), y.to_numpy()
    return x.reshape(-1, 2, 3) if name == "arrays" else x, y.to_numpy()


def image(channels):
    return (torch.arange(channels * 784.0).reshape(1, channels, 28, 28) ** 2 % 251) / 251


def summary_of(features):
    return [part.sum().item() for part in features[0].tensor_split(8)]


def test_every_kind_of_result_is_stored():
    kinds = {json.loads((STORED / name / "predictor.json").read_text())["kind"] for name in FOLDERS}
    assert kinds == set(stored._KINDS)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_stored_result_verifies_and_predicts_as_it_did(name):
    x, y = data_for(name)
    report = riskcert.verify(STORED / name, (x, y))
    assert report.bound == EXPECTED[name]["bound"]
    assert not any("count" in line for line in report.unchecked)
    if "predictions" in EXPECTED[name]:
        assert "".join(map(str, riskcert.load(STORED / name).predict(x))) == EXPECTED[name]["predictions"]


@pytest.mark.parametrize("name", EXPECTED["feature maps"])
def test_the_feature_maps_under_stored_heads_do_not_change(name):
    for channels, expected in zip((1, 3), EXPECTED["feature maps"][name], strict=True):
        assert summary_of(FEATURE_MAPS[name](channels, 28, 28)(image(channels))) == pytest.approx(
            expected, abs=2e-3
        )
