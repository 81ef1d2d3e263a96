from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from riskcert import RiskcertError
from riskcert.streams import Purpose, bit_stream, child_seed, resolve_seed, shuffled, stream


def test_every_seed_purpose_and_index_has_its_own_stream():
    seeds = (0, 1, 2**32, 2**64)
    firsts = [bit_stream(s, purpose, i).random_raw() for s in seeds for purpose in Purpose for i in range(20)]
    assert len(set(firsts)) == len(firsts)


def test_no_two_purposes_share_a_number():
    assert len(Purpose.__members__) == len(Purpose)


def test_the_bits_that_stored_results_depend_on_never_change():
    assert shuffled(8, 0).tolist() == [7, 2, 0, 4, 3, 5, 6, 1]
    assert child_seed(0, Purpose.MEMBERS, 3) == 4432380359386794


def test_shuffles_are_uniform():
    orders = Counter(tuple(shuffled(4, seed)) for seed in range(2400))
    assert len(orders) == 24
    assert chisquare(list(orders.values())).pvalue > 1e-3


def test_fresh_seeds_differ_survive_json_and_ignore_the_global_generator():
    seeds = set()
    for _ in range(20):
        np.random.seed(0)
        seeds.add(resolve_seed(None))
    stream(1, Purpose.TRAINING).random()
    assert np.random.random() == np.random.RandomState(0).random()
    assert len(seeds) == 20
    assert 2**32 < max(seeds) < 2**53


@pytest.mark.parametrize("seed", [-1, 1.5, "7", True, 2**129])
def test_bad_seeds_are_refused(seed):
    with pytest.raises(RiskcertError, match="seed"):
        resolve_seed(seed)
