"""Whatever the bytes, the reader either refuses, or accepts a certificate that it can also display."""

import contextlib
import json

import pytest
from certificate_samples import SAMPLES
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import riskcert
from riskcert import VerificationError
from riskcert.certificate.page import page_html

seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
EDGES = [None, True, -1, 0, 1, 10**30, 10**4000, -1e308, 5e-324, 1e308, "", "0", "\ud800", [], [[]], {}]
values = st.recursive(
    st.sampled_from(EDGES) | st.integers(-5, 10**5) | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)
CONTENTS = [sample().to_json() for sample in SAMPLES]


def places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def refuse_or_display(path):
    with contextlib.suppress(VerificationError):
        report = riskcert.verify(path)
        assert 0 < report.bound <= 1
        assert "\x1b" not in f"{report}{report.certificate}"
        page_html(report.certificate).encode()


def one_claim_documents():
    """Each kind of claim alone, so that no edit is refused merely for differing from a shared copy."""
    for content in CONTENTS:
        whole = json.loads(content)
        for index, claim in enumerate(whole["claims"][:10]):
            first = whole["claims"][8:9] if "scope" in claim else []
            document = json.loads(json.dumps({**whole, "claims": [*first, claim]}))
            yield document, document if index == 0 else document["claims"]


@pytest.mark.parametrize(("document", "part"), list(one_claim_documents()))
def test_every_field_at_every_edge(written, document, part):
    for node, key in list(places(part)):
        original = node[key]
        for value in EDGES:
            node[key] = value
            refuse_or_display(written(document))
        node[key] = original


@seeded
@given(st.sampled_from(CONTENTS), st.data())
def test_replaced_and_deleted_values(written, content, data):
    document = json.loads(content)
    for _ in range(data.draw(st.integers(1, 3))):
        found = list(places(document))
        node, key = found[data.draw(st.integers(0, len(found) - 1))]
        if data.draw(st.booleans()):
            node[key] = data.draw(values)
        else:
            del node[key]
    refuse_or_display(written(document))


@seeded
@given(st.sampled_from(CONTENTS), st.floats(0, 1), st.integers(0, 20), st.binary(max_size=8))
def test_spliced_bytes(written, content, where, dropped, inserted):
    start = int(where * len(content))
    refuse_or_display(written(content[:start] + inserted + content[start + dropped :]))


def test_no_truncation_verifies(written):
    content = CONTENTS[2].rstrip()
    for length in range(len(content)):
        with pytest.raises(VerificationError, match="malformed"):
            riskcert.verify(written(content[:length]))
