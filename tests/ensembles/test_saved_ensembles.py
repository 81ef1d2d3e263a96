import json
import shutil

import msgspec
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from toy_problems import OwnModel, blobs, forge_file, forge_step, rewrite, seeded, trained_pair

import riskcert
from riskcert import RiskcertError, VerificationError


@pytest.fixture(scope="module")
def trained():
    return trained_pair()


@pytest.fixture(scope="module")
def original(trained, tmp_path_factory):
    names = ["ensemble", "single", "holdout", "posterior"]
    ensemble = riskcert.derandomize(*trained, members=4, predictors=names, best_of=4, draws=3000, seed=2)
    folder = tmp_path_factory.mktemp("saved") / "out"
    ensemble.save(folder)
    return ensemble, folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[1], tmp_path / "out")


def test_loaded_members_are_bit_equal_and_everything_verifies(trained, original):
    ensemble, folder = original
    loaded = riskcert.load(folder)
    for ours, theirs in zip(ensemble.members, loaded.members, strict=True):
        assert all(map(torch.equal, ours.state_dict().values(), theirs.state_dict().values(), strict=True))
    assert loaded.certificate == ensemble.certificate
    assert "no data was given" in str(riskcert.verify(folder))
    report = riskcert.verify(folder, trained[2])
    assert len(report.unchecked) == 1
    assert riskcert.verify(folder / "certificate.json", trained[2]).bound == ensemble.bound
    with pytest.raises(RiskcertError, match="already exists"):
        ensemble.save(folder)


def test_a_thousand_members_take_the_space_of_about_two_models(tmp_path):
    model = seeded(
        lambda: nn.Sequential(nn.Linear(6, 200), nn.ReLU(), nn.Linear(200, 200), nn.Linear(200, 3))
    )
    prior = riskcert.Gaussian(model, 0.01)
    certificate = riskcert.certify(prior, prior, blobs(), draws=100)
    riskcert.derandomize(prior, prior, certificate=certificate, members=1000).save(tmp_path / "out")
    size = sum(path.stat().st_size for path in (tmp_path / "out").iterdir())
    assert size < 2.4 * 4 * sum(p.numel() for p in model.parameters())


def test_other_data_is_rejected(trained, folder):
    x, y = trained[2]
    for other in [blobs(seed=1), (x, np.roll(y, 1)), (x[1:], y[1:]), (x.reshape(-1, 2, 3), y)]:
        with pytest.raises(VerificationError, match="not the certified data"):
            riskcert.verify(folder, other)


@pytest.mark.parametrize(
    ("predictor", "facts", "cause"),
    [
        ("ensemble", lambda step: {"errors": step.errors - 1}, "errors in 400 for the ensemble"),
        ("single", lambda step: {"errors": step.errors - 1}, "for the single"),
        ("holdout", lambda step: {"errors": step.errors - 1}, "for the holdout"),
        ("ensemble", lambda step: {"mean_log_ratio": step.mean_log_ratio - 0.01}, "mean log density ratio"),
        ("single", lambda step: {"log_ratio": step.log_ratio - 0.01}, "log density ratio"),
        ("single", lambda step: {"choices": {}}, "pay for picking"),
        ("posterior", lambda step: {"errors": step.errors // 3}, "Fresh samples"),
    ],
)
def test_consistent_forgeries_are_caught_by_the_evidence(trained, original, folder, predictor, facts, cause):
    assert original[0].certificate.claim("single").member > 0
    forge_step(folder, predictor, **facts(original[0].certificate.claim(predictor).steps[0]))
    riskcert.verify(folder / "certificate.json")
    with pytest.raises(VerificationError, match=cause):
        riskcert.verify(folder, trained[2])


def test_a_lowered_kl_and_another_seed_are_caught(original, folder):
    certificate = original[0].certificate
    rewrite(folder, seeds=certificate.seeds | {"members": 99})
    for read in (riskcert.verify, riskcert.load):
        with pytest.raises(VerificationError, match="Member 0"):
            read(folder)
    forge_step(folder, "posterior", 1, kl=certificate.kl / 2)
    rewrite(folder, kl=certificate.kl / 2, seeds=certificate.seeds)
    with pytest.raises(VerificationError, match="gives KL as"):
        riskcert.verify(folder)


@pytest.mark.parametrize("role", ["prior", "posterior"])
def test_changed_weights_are_caught_even_with_a_matching_file_digest(folder, role):
    name = f"{role}.safetensors"
    tensors = safetensors.torch.load_file(folder / name)
    content = safetensors.torch.save(tensors | {"2.bias/mean": tensors["2.bias/mean"] + 1})
    (folder / name).write_bytes(content)
    with pytest.raises(VerificationError, match=f"{name} was changed"):
        riskcert.verify(folder)
    forge_file(folder, name, content)
    for read in (riskcert.verify, riskcert.load):
        with pytest.raises(VerificationError, match=f"{role}'s weights were changed"):
            read(folder)


def test_a_changed_architecture_is_caught_without_the_data(folder):
    content = (folder / "model.json").read_bytes()
    forge_file(folder, "model.json", content.replace(b'"layer":"ReLU"', b'"layer":"Tanh"'))
    with pytest.raises(VerificationError, match="not the certified model"):
        riskcert.verify(folder)
    forge_file(folder, "model.json", content.replace(b'"layer":"ReLU"', b'"layer":"os.system"'))
    with pytest.raises(VerificationError, match=r"Unknown layer 'os\.system'"):
        riskcert.verify(folder)


def test_a_model_of_the_users_own_class_is_passed_in(tmp_path):
    data, folder = blobs(), tmp_path / "out"
    ensemble = riskcert.self_certify(
        OwnModel(), data, prior_epochs=3, epochs=3, draws=100, seed=0
    ).derandomize(2)
    ensemble.save(folder)
    assert "Pass model=" in str(riskcert.verify(folder, data))
    assert "recounted exactly" in str(riskcert.verify(folder, data, OwnModel()))
    with pytest.raises(RiskcertError, match="Pass model="):
        riskcert.load(folder)
    with pytest.raises(VerificationError, match=r"gain is 2\.0"):
        riskcert.load(folder, OwnModel(gain=2.0))
    assert (
        riskcert.load(folder, OwnModel()).scores(data[0], seed=1) == ensemble.scores(data[0], seed=1)
    ).all()


def test_a_users_own_loss_and_groups_are_passed_in(trained, tmp_path):
    def loss(predictions, targets):
        return np.abs(predictions - targets) / 2

    groups, folder = np.arange(400) // 3, tmp_path / "out"
    riskcert.derandomize(*trained, members=2, loss=loss, groups=groups, predictors=["vote", "single"]).save(
        folder
    )
    assert "Pass loss=" in str(riskcert.verify(folder, (*trained[2], groups)))
    assert "recounted exactly" in str(riskcert.verify(folder, (*trained[2], groups), loss=loss))
    with pytest.raises(VerificationError, match="groups"):
        riskcert.verify(folder, trained[2], loss=loss)


def mutated(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = list(value)[rng.integers(len(value))] if isinstance(value, dict) else rng.integers(len(value))
        value[key] = mutated(value[key], rng)
        return value
    options = [None, -1, 0, 2**62, 1e308, "", "../x", "Linear", [], {}, [2**40, 2**40], True]
    return options[rng.integers(len(options))]


@pytest.mark.parametrize("name", ["model.json", "members.json", "posterior.safetensors", "seen.safetensors"])
def test_fuzzed_files_are_refused_or_change_no_prediction(trained, original, folder, name):
    rng, content, x = np.random.default_rng(0), (folder / name).read_bytes(), trained[2][0]
    refused = 0
    for _ in range(60):
        if name.endswith(".json"):
            forged = msgspec.json.encode(mutated(json.loads(content), rng))
        else:
            at = rng.integers(min(len(content), 1200))
            forged = content[:at] + bytes([rng.integers(256)]) + content[at + rng.integers(2) :]
        forge_file(folder, name, forged)
        try:
            riskcert.verify(folder)
        except RiskcertError:
            refused += 1
        else:
            assert (riskcert.load(folder).predict(x, seed=0) == original[0].predict(x, seed=0)).all()
    assert refused > 15
