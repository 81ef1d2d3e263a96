import itertools

import pytest
import torch
from coin_sampler import DEAR_DRAWS, Coins, run

import riskcert
from riskcert.sampling import plans, workers

distributed = pytest.importorskip("distributed")

RATES = [0.1, 0.3] * 20


def cluster_of(count, processes=False):
    return distributed.LocalCluster(
        count, threads_per_worker=1, processes=processes, dashboard_address=None, silence_logs=50
    )


@pytest.mark.parametrize("count", [1, 3])
def test_the_counts_dont_depend_on_the_workers(count):
    sampler = Coins(RATES, DEAR_DRAWS)
    with cluster_of(count) as cluster, distributed.Client(cluster) as client:
        for asked in ({"draws": 4000}, {"tolerance": 0.005}):
            assert run(sampler, client=client, **asked) == run(sampler, **asked)


@pytest.mark.parametrize("lost", [1, 2])
def test_lost_workers_drop_nothing_and_count_nothing_twice(lost, monkeypatch):
    """Losing both loses every copy of the sampler too."""
    sampler = Coins(RATES, DEAR_DRAWS)
    expected = run(sampler, draws=6000)
    with cluster_of(2) as cluster, distributed.Client(cluster) as client:
        calls, nthreads = itertools.count(), client.nthreads

        def lose_workers_midway():
            if next(calls) == 5:
                for worker in list(cluster.workers.values())[:lost]:
                    cluster.sync(worker.close)
                cluster.scale(3)
            return nthreads()

        monkeypatch.setattr(client, "nthreads", lose_workers_midway)
        assert run(sampler, client=client, draws=6000) == expected
        assert next(calls) > 6


def test_a_chunk_that_raises_is_not_skipped():
    class Failing(Coins):
        def block_losses(self, blocks, rng):
            if blocks.max() > 30:
                raise riskcert.RiskcertError("a row changed")
            return super().block_losses(blocks, rng)

    with (
        cluster_of(1) as cluster,
        distributed.Client(cluster) as client,
        pytest.raises(riskcert.RiskcertError, match="a row changed"),
    ):
        run(Failing(RATES, DEAR_DRAWS), client=client, draws=4000)


@pytest.mark.parametrize("processes", [False, True])
def test_a_network_gives_the_same_counts_on_a_cluster(processes, monkeypatch):
    monkeypatch.setattr(plans, "MOST_CHUNK_DRAWS", 500)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv1d(1, 2, 3), torch.nn.Flatten(), torch.nn.Linear(8, 3))
    problem = riskcert.Gaussian(model, 0.2), (torch.randn(100, 1, 6), torch.randint(3, (100,)))
    with cluster_of(1 if processes else 3, processes) as cluster, distributed.Client(cluster) as client:
        there = riskcert.gibbs_error(*problem, draws=6000, seed=1, client=client)
    assert there == riskcert.gibbs_error(*problem, draws=6000, seed=1)


def test_an_address_is_not_a_client():
    with pytest.raises(riskcert.RiskcertError, match=r"distributed\.Client"):
        workers.require_client("scheduler")
