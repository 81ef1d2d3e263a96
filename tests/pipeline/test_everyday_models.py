"""The models, data and habits that people bring."""

import copy
import logging
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.data import DataLoader, TensorDataset
from toy_problems import blobs, perceptron, seeded

import riskcert
from riskcert import RiskcertError, losses
from riskcert.neural.initialisation import reinitialised

QUICK = {"prior_epochs": 6, "epochs": 2, "draws": 1000, "seed": 0}


class Custom(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.out = function, nn.Linear(6, 3)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


class Attentive(nn.Module):
    def __init__(self):
        super().__init__()
        self.token, self.gain = nn.Parameter(torch.zeros(1, 1, 8)), nn.Parameter(torch.ones(8))
        self.register_buffer("positions", torch.arange(24.0).sin().reshape(3, 8))
        self.embed, self.out = nn.Linear(3, 8), nn.Linear(8, 3)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)

    def forward(self, x):
        tokens = torch.cat([self.token.expand(len(x), -1, -1), self.embed(x.view(-1, 2, 3))], 1)
        return self.out(self.encoder(tokens + self.positions)[:, 0] * self.gain)


class QuietTrain(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)


def with_bystanders():
    model = perceptron()
    model.optimiser, model.log = torch.optim.SGD(model.parameters(), 0.1), logging.getLogger(__name__)
    return model


def recurrent(model, x):
    model.rnn.flatten_parameters()
    return model.out(model.rnn(x.view(-1, 2, 3))[0][:, -1])


MODELS = {
    "writes to its input": lambda: Custom(lambda m, x: m.out(x.mul_(2))),
    "squeezes": lambda: Custom(lambda m, x: m.out(x).squeeze()),
    "weight norm": lambda: parametrizations.weight_norm(nn.Linear(6, 3)),
    "compiled": lambda: torch.compile(perceptron(), backend="eager"),
    "data parallel": lambda: nn.Sequential(nn.DataParallel(perceptron())),
    "float64": lambda: perceptron().double(),
    "own train()": lambda: QuietTrain(nn.BatchNorm1d(6), nn.Linear(6, 3)),
    "holds its optimiser": with_bystanders,
    "lstm": lambda: Custom(recurrent, rnn=nn.LSTM(3, 6, batch_first=True)),
    "own parameters": lambda: Custom(
        lambda m, x: x @ m.matrix + m.bias,
        matrix=nn.Parameter(torch.randn(6, 3)),
        bias=nn.Parameter(torch.zeros(3)),
    ),
}


def require_whole_job(build, folder, **options):
    data, (x, y) = blobs(), blobs(2000, seed=5)
    single = riskcert.self_certify(seeded(build), data, **QUICK | options).single_draw(1)
    single.save(folder)
    assert "recounted" in str(riskcert.verify(folder, data, seeded(build, 1)))
    labels, module = riskcert.load(folder, seeded(build, 1)).predict(x), single.model()
    assert (labels != y).mean() < single.bound < 0.6
    own = module(torch.tensor(x, dtype=next(module.parameters()).dtype)).argmax(1)
    assert (own.numpy() == labels).mean() > 0.999
    return single


@pytest.mark.parametrize("name", MODELS)
def test_ordinary_models_go_through_the_whole_job(name, tmp_path):
    require_whole_job(MODELS[name], tmp_path / "out")


def test_constants_are_kept_only_on_the_callers_word(tmp_path):
    with pytest.raises(RiskcertError, match=r"positions is fixed.*keep="):
        riskcert.self_certify(Attentive(), blobs())
    with pytest.raises(RiskcertError, match="keep= names 'position'"):
        riskcert.self_certify(Attentive(), blobs(), keep="position")
    single = require_whole_job(Attentive, tmp_path / "out", keep=["positions"])
    assert single.model().positions.equal(Attentive().positions)
    assert any("(positions)" in line for line in single.certificate.assumed)


@pytest.mark.parametrize("build", [Attentive, MODELS["weight norm"], MODELS["own parameters"]])
def test_own_and_parametrised_weights_are_forgotten(build):
    a, b = seeded(build, 1), seeded(build, 2)
    for parameter in b.parameters():
        parameter.data += 1
    keep = ["positions"] * (build is Attentive)
    assert all(
        map(torch.equal, *(reinitialised(m, 7, keep).state_dict().values() for m in (a, b)), strict=True)
    )


def test_keeping_a_layer_that_riskcert_trained_on_these_rows_is_refused():
    trained = riskcert.self_certify(perceptron(), blobs(), **QUICK).posterior.mean_model()
    with pytest.raises(RiskcertError, match="was trained on"):
        riskcert.self_certify(trained, blobs(), keep="0")


def test_names_may_come_from_a_wrapped_model():
    model = nn.DataParallel(perceptron())
    assert list(riskcert.Gaussian(model, {"module.2.weight": 0.1}).factors) == ["2.weight"]
    assert len(riskcert.Gaussian(model, 0.1).factors) == 4


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Custom(lambda m, x: m.out(x).squeeze().log_softmax(1)), "squeeze"),
        (lambda: prune.identity(nn.Linear(6, 3), "weight"), "prune.remove"),
        (lambda: Custom(None, graph=nn.Buffer(torch.eye(3).to_sparse())), "to_dense"),
        (lambda: Custom(lambda m, x: torch.cat([m.out(x - x.mean(0)), x[:, :1] - 1e9], 1)), "neighbours"),
        (lambda: Custom(lambda m, x: m.out(x).detach()), "differentiable"),
        (lambda: "model.pt", "torch.nn.Module"),
    ],
)
def test_refusals_name_the_remedy(build, cause):
    with pytest.raises(RiskcertError, match=cause):
        riskcert.self_certify(seeded(build), blobs(), **QUICK)


def test_empty_and_whole_number_parameters_stay_fixed():
    count = nn.Parameter(torch.ones(2, dtype=torch.int64), requires_grad=False)
    model = Custom(lambda m, x: m.out(x) * 2, marker=nn.Parameter(torch.empty(0)), count=count)
    assert list(riskcert.Gaussian(model, 0.1).factors) == ["out.weight", "out.bias"]
    assert riskcert.self_certify(model, blobs(), keep="count", **QUICK).single_draw().bound < 0.5


def test_a_regressor_may_squeeze_its_output():
    x = blobs()[0]
    model = Custom(lambda m, x: m.out(x).squeeze(), out=nn.Linear(6, 1))
    result = riskcert.self_certify(model, (x, x[:, 0]), loss=losses.OffBy(3), **QUICK)
    assert result.single_draw().predict(x[:1]).shape == (1,)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_changes_nothing(mode, tmp_path):
    def job(folder):
        result = riskcert.self_certify(perceptron(), blobs(), **QUICK)
        result.derandomize(2).save(folder)
        riskcert.verify(folder, blobs())
        prior = riskcert.Gaussian(perceptron(), 0.1)
        posterior = riskcert.fit(prior, blobs(), epochs=2, seed=0)
        stepwise = riskcert.certify(posterior, prior, blobs(), draws=500, seed=0)
        return result.bound, stepwise.bound, riskcert.load(folder).predict(blobs()[0], seed=0).tolist()

    with mode():
        inside = job(tmp_path / "a")
    assert inside == job(tmp_path / "b")


@pytest.mark.parametrize("prior_share", [None, 0])
@pytest.mark.parametrize("rows", [2, 3, 10])
def test_a_few_rows_of_one_class(rows, prior_share):
    model = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3))
    data = blobs(rows)[0], np.zeros(rows, int)
    result = riskcert.self_certify(model, data, prior_share=prior_share, **QUICK)
    assert 1 - 0.05 ** (1 / rows) <= result.derandomize(2, per_class=True).bound <= 1


def test_rows_come_in_many_forms():
    x, y = blobs()
    x[:, 5] = x[:, 5] > 0
    table = pd.DataFrame(x).astype({5: bool})
    result = riskcert.self_certify(perceptron(), (table, pd.Series(y)), **QUICK)
    assert result.certificate == riskcert.self_certify(perceptron(), (x, y), **QUICK).certificate
    ensemble, tensor = result.derandomize(2), torch.tensor(x)
    x.flags.writeable = False
    unlabelled = torch.utils.data.Subset(tensor, range(len(x)))
    for form in (
        table,
        x.tolist(),
        x.astype(np.longdouble),
        np.asfortranarray(x),
        TensorDataset(tensor),
        unlabelled,
    ):
        assert np.array_equal(ensemble.predict(form, seed=0), ensemble.predict(x, seed=0))
    assert riskcert.gibbs_error(result.posterior, [(x[0], y[0]), (x[1], y[1])], draws=10).draws == 10
    with pytest.raises(RiskcertError, match="must be a pair"):
        riskcert.self_certify(perceptron(), table)
    for predictor in (result, ensemble, result.derandomize(2, predictors="vote")):
        with pytest.raises(RiskcertError, match="fails on"):
            predictor.predict(x[:, :4])


def test_a_learner_gets_what_its_model_takes():
    (x, y), shapes = blobs(), []

    def on_tensors(model, data):
        shapes.append(model(data[0]).shape)

    def on_dataset(model, data):
        shapes.append(model(next(iter(DataLoader(data, 7)))[0]).shape)

    riskcert.self_certify(perceptron(), (x.astype(float), y), learner=on_tensors, **QUICK)
    riskcert.self_certify(
        perceptron(), TensorDataset(*map(torch.tensor, (x, y))), learner=on_dataset, **QUICK
    )
    assert shapes == [(150, 3), (7, 3)]
    with pytest.raises(RiskcertError, match="model that it is given"):
        riskcert.self_certify(perceptron(), (x, y), learner=lambda model, data: nn.Linear(6, 3))


def test_results_survive_pickling_and_copying():
    result = riskcert.self_certify(perceptron(), blobs(), **QUICK)
    for twin in (copy.deepcopy(result), pickle.loads(pickle.dumps(result))):
        assert twin.derandomize(2).certificate == result.derandomize(2).certificate


def test_a_checkpoint_never_stands_in_for_an_edited_learner(tmp_path):
    def run(learner):
        return riskcert.self_certify(nn.Linear(6, 3), blobs(), learner=learner, checkpoint=tmp_path, **QUICK)

    run(lambda model, data: nn.init.eye_(model.weight))
    with pytest.raises(RiskcertError, match="checkpoint"):
        run(lambda model, data: nn.init.ones_(model.weight))
