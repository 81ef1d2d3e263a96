import json
import re
from pathlib import Path

import pytest
from certificate_samples import SAMPLES
from jsonschema import Draft202012Validator

import riskcert
from riskcert.bounds.rules import known_rules
from riskcert.certificate.json_schema import certificate_schema

DOCS = Path(__file__).parents[2] / "docs"
SCHEMA = json.loads((DOCS / "certificate.schema.json").read_bytes())
VALIDATOR = Draft202012Validator(SCHEMA)


def test_the_published_schema_matches_the_records():
    Draft202012Validator.check_schema(SCHEMA)
    remedy = "python -m riskcert.certificate.json_schema > docs/certificate.schema.json"
    assert json.loads(json.dumps(certificate_schema())) == SCHEMA, remedy


@pytest.mark.parametrize("sample", SAMPLES)
def test_issued_certificates_validate(sample):
    VALIDATOR.validate(json.loads(sample().to_json()))


@pytest.mark.parametrize("edit", [{"format": 2}, {"delta": 0.05}, {"delta": "1/0"}, {"approved": True}])
def test_other_documents_do_not(document, edit):
    assert not VALIDATOR.is_valid(document | edit)


@pytest.mark.parametrize("edit", [{"rule": "wishful"}, {"rule": "holdout"}, {"m": "many"}])
def test_a_step_must_have_its_own_rules_fields(document, edit):
    document["claims"][0]["steps"][0] |= edit
    assert not VALIDATOR.is_valid(document)


def test_the_manuals_example_validates_and_verifies(written):
    (example,) = re.findall(r"```json\n(.*?)```", (DOCS / "certificate.md").read_text("utf-8"), re.DOTALL)
    VALIDATOR.validate(json.loads(example))
    assert riskcert.verify(written(example.encode())).bound < 0.1


@pytest.mark.parametrize("page", ["certificate.md", "theorems.md"])
def test_the_manual_names_every_rule(page):
    text = (DOCS / page).read_text("utf-8")
    assert [rule for rule in known_rules() if f"`{rule}`" not in text] == []
