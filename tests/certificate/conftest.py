import json

import pytest
from certificate_samples import SavedBytes, ensemble_certificate


@pytest.fixture(scope="session")
def certificate():
    return ensemble_certificate()


@pytest.fixture
def document(certificate):
    return json.loads(certificate.to_json())


@pytest.fixture
def written(tmp_path):
    """Write a document, or raw bytes, as a lone certificate."""

    def write(content):
        path = tmp_path / "lone.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    return write


@pytest.fixture
def folder(tmp_path, certificate):
    SavedBytes(certificate).save(tmp_path / "out")
    return tmp_path / "out"
