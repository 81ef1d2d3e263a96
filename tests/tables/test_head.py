from types import SimpleNamespace

import numpy as np
import torch

from riskcert.losses import ErrorRate
from riskcert.tables.head import build_head

SCORES = torch.randn(50, 2, 3, generator=torch.Generator().manual_seed(0))


def test_it_starts_as_the_blend():
    head = build_head(SimpleNamespace(blend=np.array([0.25, 2.0]), classes=3), ErrorRate(), 0, 1)
    torch.testing.assert_close(head(SCORES), 0.25 * SCORES[:, 0] + 2 * SCORES[:, 1])


def test_no_draw_turns_a_learner_against_itself():
    head = build_head(SimpleNamespace(blend=np.ones(1), classes=3), ErrorRate(), 0, 1)
    head.log_gain.data.fill_(-3)
    assert head(SCORES[:, :1]).argmax(dim=1).equal(SCORES[:, 0].argmax(dim=1))
