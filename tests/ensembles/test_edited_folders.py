"""A folder, a model or a posterior that is not the certified one, though every file's digest matches."""

import json

import msgspec
import pytest
from torch import nn
from toy_problems import blobs, forge_file, perceptron, rewrite, seeded

import riskcert
from riskcert import RiskcertError, VerificationError
from riskcert.neural.attributes import settings_digest
from riskcert.neural.rows import Rows


def convolutional(stride=1):
    layers = [nn.Unflatten(1, (1, 6)), nn.Conv1d(1, 3, 2, stride), nn.AdaptiveAvgPool1d(1), nn.Flatten()]
    return nn.Sequential(*layers)


def save(model, folder, **options):
    prior = riskcert.Gaussian(model, 0.1)
    riskcert.derandomize(prior, prior, blobs(), members=2, seed=0, **options).save(folder)
    return json.loads((folder / "model.json").read_text())


def test_a_model_with_another_stride_is_not_the_certified_one(tmp_path):
    save(seeded(convolutional), tmp_path)
    with pytest.raises(VerificationError, match="stride"):
        riskcert.load(tmp_path, convolutional(stride=2))


def test_an_architecture_edited_along_with_its_description_is_caught(tmp_path):
    manifest = save(perceptron(), tmp_path)
    forge_file(tmp_path, "model.json", json.dumps(manifest).replace("ReLU", "SELU").encode())
    for check in (riskcert.verify, riskcert.load):
        with pytest.raises(VerificationError, match="layers or settings were changed"):
            check(tmp_path)


def test_a_gaussians_certificate_does_not_transfer_to_a_laplace():
    gaussian = riskcert.Gaussian(perceptron(), 0.1)
    certificate = riskcert.certify(gaussian, gaussian, blobs(), draws=100, seed=0)
    with pytest.raises(RiskcertError, match="another posterior"):
        riskcert.derandomize(riskcert.Laplace(perceptron(), 0.1), certificate=certificate)


def test_the_priors_rows_cannot_be_passed_off_as_bound_rows(tmp_path):
    options = {"prior_epochs": 2, "epochs": 1, "draws": 100, "seed": 0}
    riskcert.self_certify(perceptron(), blobs(), **options).save(tmp_path)
    record = riskcert.read_certificate(tmp_path).data
    rewrite(tmp_path, data=msgspec.structs.replace(record, commonest_class_error=0.9))
    with pytest.raises(VerificationError, match="split or classes"):
        riskcert.verify(tmp_path, blobs())
    rewrite(tmp_path, data=Rows.of(blobs()).record(1, record.prior_units))
    with pytest.raises(VerificationError, match="prior was trained on rows"):
        riskcert.verify(tmp_path, blobs())


def test_a_class_cannot_be_renamed(tmp_path):
    save(perceptron(), tmp_path, per_class=True)
    file = tmp_path / "certificate.json"
    file.write_text(file.read_text().replace('"label": "0"', '"label": "7"'))
    with pytest.raises(VerificationError, match="counts another"):
        riskcert.verify(tmp_path)


def test_layers_that_ask_for_too_much_memory_are_refused_before_they_run(tmp_path):
    manifest = save(seeded(convolutional), tmp_path)
    layers = manifest["architecture"]["children"]
    layers["3"] = {
        "layer": "Sequential",
        "children": {
            "0": {"layer": "Unflatten", "arguments": {"dim": 2, "unflattened_size": [1, 1]}},
            "1": {"layer": "AdaptiveAvgPool2d", "arguments": {"output_size": 4096}},
            "2": {"layer": "ReLU"},
        },
    }
    names = {"3": "Sequential", "3.0": "Unflatten", "3.1": "AdaptiveAvgPool2d", "3.2": "ReLU"}
    manifest["description"] |= {f"{path}.__class__": name for path, name in names.items()}
    forge_file(tmp_path, "model.json", json.dumps(manifest).encode())
    weights = riskcert.read_certificate(tmp_path).weights
    rewrite(tmp_path, weights=weights | {"model": settings_digest(manifest["description"])})
    with pytest.raises(VerificationError, match="values of one"):
        riskcert.verify(tmp_path, blobs())
    with pytest.raises(VerificationError, match="values of one"):
        riskcert.load(tmp_path).predict(blobs()[0])


def test_too_many_layers_or_tensors_are_refused(tmp_path):
    manifest = save(perceptron(), tmp_path)
    manifest["architecture"]["children"] = {str(at): {"layer": "ReLU"} for at in range(3000)}
    forge_file(tmp_path, "model.json", json.dumps(manifest).encode())
    with pytest.raises(VerificationError, match="limit of 2,000 layers"):
        riskcert.verify(tmp_path)
    forge_file(tmp_path, "seen.safetensors", (2**25).to_bytes(8, "little"))
    with pytest.raises(VerificationError, match="list of tensors"):
        riskcert.verify(tmp_path)


def test_an_activation_that_is_used_twice_loads_without_the_model(tmp_path):
    relu = nn.ReLU()
    save(seeded(lambda: nn.Sequential(nn.Linear(6, 4), relu, nn.Linear(4, 3), relu)), tmp_path)
    assert len(riskcert.load(tmp_path).members[0]) == 4


def test_a_transfer_beside_the_posteriors_claim_resumes(tmp_path):
    prior = riskcert.Gaussian(perceptron(), 0.1)
    options = {"rule": "transfer", "predictors": ["ensemble", "posterior"], "checkpoint": tmp_path}
    a, b = (riskcert.derandomize(prior, prior, blobs(), members=2, draws=200, **options) for _ in range(2))
    assert a.certificate == b.certificate
