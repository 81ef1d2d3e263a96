import numpy as np
import pytest
from toy_problems import blobs

import riskcert
from riskcert import RiskcertError, VerificationError
from riskcert.images.arrays import read_arrays
from riskcert.images.certify import certify_arrays
from riskcert.units import Units


def bars(rows=160, shape=(10, 12), seed=0):
    """A bright line, across or down."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(30, size=(rows, *shape), dtype=np.uint8), rng.integers(2, size=rows)
    x[y == 0, 4:6], x[y == 1, :, 5:7] = 255, 255
    return x, y


@pytest.mark.parametrize(
    ("data", "prior_share", "names"),
    [
        (bars(shape=(10, 12, 3)), None, np.array(["across", "down"])),
        (bars(), 0, np.arange(2)),
        (blobs(600, 2), None, np.array([-7, 40])),
        (blobs(600, 2), 0, np.arange(2)),
    ],
    ids=["colour", "fixed features", "vectors", "data-free vectors"],
)
def test_arrays_are_certified_saved_and_verified(data, prior_share, names, tmp_path):
    x, y = data[0], names[data[1]]
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y)
    predictor = certify_arrays(
        x, y, prior_share=prior_share, members=4, epochs=6 if prior_share is None else 40, seed=0
    )
    predictor.save(tmp_path / "out")
    first = predictor.certificate.claims[0]
    assert first.predictor in ("holdout", "single")
    assert (riskcert.load(tmp_path / "out").predict(x) != y).mean() < first.bound < 0.35
    assert ("number of classes" in first.steps[0].choices) == (prior_share == 0)
    assert ("feature map" in first.steps[0].choices) == (prior_share == 0 and x.ndim > 2)
    assert "recounted exactly" in str(riskcert.verify(tmp_path / "out", tmp_path / "data.npz"))
    with pytest.raises(VerificationError, match="not the certified data"):
        riskcert.verify(tmp_path / "out", (x, y[::-1]))
    with pytest.raises(RiskcertError, match="takes rows of shape"):
        predictor.predict(x[:, 1:])


def test_classes_and_scaling_come_from_the_priors_rows():
    x, y = blobs(200, 2)
    bound_rows = Units(200).split(0, 100)[1]
    x[bound_rows[0]], y[bound_rows] = 1e6, 5
    predictor = certify_arrays(x, y, prior_share=0.5, members=1, epochs=1, seed=0)
    assert (predictor.design.encoding.classes, predictor.design.encoding.exponent) == ([0, 1], 3)
    assert predictor.certificate.bound == 1


def test_a_data_free_prior_refuses_named_classes():
    x, y = bars()
    with pytest.raises(RiskcertError, match="Number the labels"):
        certify_arrays(x, y.astype(str), prior_share=0)


def test_broken_files_are_refused_and_nothing_is_unpickled(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, x_train=bars()[0])
    whole = path.read_bytes()
    with pytest.raises(RiskcertError, match="no array named x_test"):
        read_arrays(path, "test")
    np.savez(path, x_train=np.array([{}], dtype=object))
    for content in (path.read_bytes(), b"", whole[:500], b"a,b\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(RiskcertError, match=r"not a whole \.npz"):
            read_arrays(path, "train")
