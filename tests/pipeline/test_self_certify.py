import numpy as np
import pytest
import torch
from torch import nn
from toy_problems import OwnModel, blobs, forge_step, perceptron, seeded

import riskcert
from riskcert import RiskcertError, VerificationError, losses
from riskcert.neural.initialisation import reinitialised
from riskcert.pipeline import self_certify as pipeline

QUICK = {"prior_epochs": 8, "epochs": 20, "draws": 4000, "seed": 0}


def error_on_new_rows(predictor, classes=3):
    x, y = blobs(20_000, classes, seed=9)
    return (predictor.predict(x, seed=0) != y).mean()


@pytest.mark.parametrize("prior_share", [None, 0.1, 0])
def test_the_bound_is_above_the_true_error_and_close_to_it(prior_share, tmp_path):
    data = blobs(2000)
    result = riskcert.self_certify(perceptron(), data, prior_share=prior_share, **QUICK)
    for name, predictor in {
        "posterior": result,
        "ensemble": result.derandomize(),
        "one": result.single_draw(),
    }.items():
        assert error_on_new_rows(predictor) < predictor.bound < 0.22
        predictor.save(tmp_path / name)
        assert riskcert.verify(tmp_path / name, data).bound == riskcert.load(tmp_path / name).bound
    last = result.certificate.claims[0].steps[-1]
    assert last.m == len(result.bound_rows) == {None: 932, 0.1: 1800, 0: 2000}[prior_share]
    assert last.rule == ("catoni" if prior_share is None else "pac-bayes-kl")
    assert (last.options >= 3 * 128) == (prior_share == 0)


def test_a_dropped_charge_for_the_grid_is_caught(tmp_path):
    riskcert.self_certify(perceptron(), blobs(), prior_share=0, **QUICK).save(tmp_path / "out")
    forge_step(tmp_path / "out", "posterior", 1, choices={})
    with pytest.raises(VerificationError, match="pay for the choices"):
        riskcert.verify(tmp_path / "out")


def test_a_data_free_prior_depends_on_the_rows_only_through_its_charged_choices():
    a, b = (
        riskcert.self_certify(nn.Linear(6, 3), (x * gain, y), prior_share=0, **QUICK).prior
        for gain, (x, y) in [(1, blobs(seed=1)), (50, blobs(seed=2))]
    )
    assert all(map(torch.equal, a.means.values(), b.means.values(), strict=True))
    for factor in [*a.factors.values(), *b.factors.values()]:
        assert 2 * np.log2(float(factor.scale)) == pytest.approx(
            round(2 * np.log2(float(factor.scale))), abs=1e-12
        )


def test_a_learnt_prior_is_the_same_whatever_the_bound_rows_hold():
    x, y = blobs()
    first = riskcert.self_certify(OwnModel(), (x, y), **QUICK)
    x, y = x.copy(), y.copy()
    x[first.bound_rows], y[first.bound_rows] = 100 * x[first.bound_rows], 0
    second = riskcert.self_certify(OwnModel(), (x, y), **QUICK)
    assert second.prior.digest() == first.prior.digest()
    assert second.certificate.claims[0].steps[1].beta == first.certificate.claims[0].steps[1].beta


@pytest.mark.parametrize("prior_share", [0.5, 0])
def test_a_model_that_memorised_random_labels_certifies_nothing(prior_share):
    x, y = np.eye(200, dtype=np.float32), np.random.default_rng(0).integers(2, size=200)
    model = nn.Linear(200, 2, bias=False)
    model.weight.data = 10 * torch.eye(2)[y].T
    assert riskcert.self_certify(model, (x, y), prior_share=prior_share, **QUICK).bound >= 0.5
    taken_on_trust = riskcert.self_certify(model, (x, y), prior_share=prior_share, pretrained=True, **QUICK)
    assert "pretrained weights never saw" in str(taken_on_trust)


def test_reinitialisation_forgets_every_value():
    def build():
        return nn.Sequential(
            nn.Embedding(4, 8), nn.TransformerEncoderLayer(8, 2, 8), nn.BatchNorm1d(8), nn.LSTM(8, 2)
        )

    a, b = seeded(build, 1), seeded(build, 2)
    b[2].running_mean += 1
    assert all(
        map(torch.equal, *(reinitialised(model, 7).state_dict().values() for model in (a, b)), strict=True)
    )


def test_what_cannot_be_reinitialised_is_refused_by_name():
    model = OwnModel()
    model.gate, model.table = nn.Parameter(torch.zeros(3), requires_grad=False), {"rows": np.zeros(4)}
    model.norm.register_buffer("mask", torch.ones(2, dtype=torch.bool))
    with pytest.raises(RiskcertError, match=r"(?s)table\['rows'\].*gate.*norm.mask.*pretrained=True"):
        riskcert.self_certify(model, blobs())


def test_a_model_that_riskcert_trained_on_these_rows_is_not_pretrained():
    trained = riskcert.self_certify(perceptron(), blobs(), **QUICK).single_draw().model()
    with pytest.raises(RiskcertError, match="model was trained on"):
        riskcert.self_certify(trained, blobs(), pretrained=True)
    with pytest.raises(RiskcertError, match="model was trained on"):
        riskcert.certify_holdout(trained, blobs())


def test_the_users_learner_and_augmentation_see_only_the_priors_rows():
    (x, y), shown = blobs(), []

    def learner(model, data):
        shown.append(data[0])
        model.weight.data, model.bias.data = torch.eye(3, 6), torch.zeros(3)

    def augment(batch, generator):
        shown.append(batch)
        return batch

    for hook in ({"learner": learner}, {"augment": augment}):
        shown.clear()
        result = riskcert.self_certify(nn.Linear(6, 3), (x, y), **hook, **QUICK)
        assert not np.isin(torch.cat(shown)[:, 0], x[result.bound_rows, 0]).any()
        assert result.bound < 0.25


def test_the_split_ignores_a_file_sorted_by_label():
    x, y = blobs()
    order = np.argsort(y)
    assert riskcert.self_certify(perceptron(), (x[order], y[order]), **QUICK).bound < 0.3


def test_groups_stay_whole_and_count_once():
    groups = np.arange(400) // 4
    result = riskcert.self_certify(perceptron(), blobs(), groups=groups, prior_share=0.5, **QUICK)
    assert set(np.bincount(groups[result.bound_rows])) == {0, 4}
    assert result.derandomize(4).certificate.claims[0].steps[0].m == 50


@pytest.mark.parametrize("prior_share", [0.5, 0])
@pytest.mark.parametrize("loss", [losses.OffBy(0.5), losses.ClippedAbsolute(1.0)], ids=lambda loss: loss.name)
def test_regression(loss, prior_share):
    x = blobs(2000)[0]
    options = QUICK | {"epochs": 200, "prior_epochs": 20}
    result = riskcert.self_certify(
        nn.Linear(6, 1), (x, x[:, 0] - x[:, 4]), loss=loss, prior_share=prior_share, **options
    )
    assert result.single_draw().bound < 0.2


def test_data_changed_after_certifying_is_refused():
    x, y = blobs()
    result = riskcert.self_certify(perceptron(), (x, y), **QUICK)
    x[result.bound_rows[0]] = 0
    with pytest.raises(RiskcertError, match="changed after"):
        result.derandomize()


def test_a_resumed_run_keeps_its_seed_and_does_not_train_again(tmp_path, monkeypatch):
    options = QUICK | {"seed": None, "checkpoint": tmp_path / "progress"}
    first = riskcert.self_certify(perceptron(), blobs(), **options)
    monkeypatch.setattr(pipeline, "train", None)
    assert riskcert.self_certify(perceptron(), blobs(), **options).certificate == first.certificate


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prior_share": 1}, "below 1"),
        ({"prior_share": -0.1}, "prior_share"),
        ({"random": ["tail"]}, "'tail'"),
        ({"prior_share": 0, "learner": print}, "no rows"),
        ({"epochs": 1.5}, "epochs"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(RiskcertError, match=cause):
        riskcert.self_certify(perceptron(), blobs(), **options)


def test_recursive_pac_bayes_saves_verifies_and_derandomises(tmp_path):
    data = blobs(2000)
    result = riskcert.certify_recursive(perceptron(), data, stages=3, epochs=10, draws=20_000, seed=0)
    assert [stage.m for stage in result.certificate.claims[0].steps[0].stages] == [2000, 1500, 1000]
    ensemble = result.derandomize(4)
    assert ensemble.certificate.claims[0].steps[0].m == 1000
    for name, predictor in {"a": result, "b": ensemble}.items():
        assert error_on_new_rows(predictor) < predictor.bound < 0.35
        predictor.save(tmp_path / name)
        assert riskcert.verify(tmp_path / name, data).bound == predictor.bound
    assert (
        riskcert.derandomize(result.posterior, certificate=result.certificate, members=500).bound
        > result.bound
    )
