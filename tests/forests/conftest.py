import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import riskcert


@pytest.fixture(scope="session")
def table():
    """Three noisy classes with text labels, and some missing values."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 4))
    y = np.array(["low", "mid", "top"])[np.digitize(x[:, 0] + 0.3 * rng.normal(size=900), [-0.5, 0.5])]
    x[rng.random(x.shape) < 0.02] = np.nan
    return x, y


@pytest.fixture(scope="session")
def forest(table):
    return RandomForestClassifier(12, random_state=0).fit(*table)


@pytest.fixture
def folder(forest, table, tmp_path):
    riskcert.certify_forest(forest, table).save(tmp_path / "forest")
    return tmp_path / "forest"
