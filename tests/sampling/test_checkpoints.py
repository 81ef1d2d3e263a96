import json

import pytest
from coin_sampler import DEAR_DRAWS, Coins, run

from riskcert import RiskcertError
from riskcert.sampling import checkpoints
from riskcert.sampling.checkpoints import FILE, Checkpoint, checkpoint_seed

RATES = [0.1, 0.3] * 20


class Interrupted(Coins):
    def __init__(self, after, interrupt):
        super().__init__(RATES, DEAR_DRAWS)
        self.after, self.interrupt = after, interrupt

    def block_losses(self, blocks, rng):
        if len(self.calls) == self.after:
            self.interrupt()
        return super().block_losses(blocks, rng)


def ctrl_c():
    raise KeyboardInterrupt


def at(folder, stream=0, data="a"):
    return Checkpoint(folder, stream, {"data": data})


@pytest.mark.parametrize("asked", [{"draws": 4000}, {"tolerance": 0.003}])
def test_an_interrupted_run_resumes_to_the_same_counts_and_repeats_no_work(asked, tmp_path):
    whole = Coins(RATES, DEAR_DRAWS)
    expected = run(whole, **asked)
    with pytest.raises(KeyboardInterrupt):
        run(Interrupted(len(whole.calls) - 3, ctrl_c), checkpoint=at(tmp_path), **asked)
    resumed = Coins(RATES, DEAR_DRAWS)
    for _ in range(2):
        assert run(resumed, checkpoint=at(tmp_path), **asked) == expected
        assert len(resumed.calls) == 3
    assert [path.name for path in tmp_path.iterdir()] == [FILE]


def test_a_killed_run_resumes_from_its_last_save(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SAVE_SECONDS", 0)
    copy = tmp_path / "copy"
    copy.mkdir()
    sampler = Interrupted(5, lambda: (copy / FILE).write_bytes((tmp_path / FILE).read_bytes()))
    expected = run(sampler, checkpoint=at(tmp_path), draws=4000)
    resumed = Coins(RATES, DEAR_DRAWS)
    assert run(resumed, checkpoint=at(copy), draws=4000) == expected
    assert len(resumed.calls) == len(sampler.calls) - 5


def test_a_job_may_sample_several_times(tmp_path):
    first = run(Coins(RATES), 1, checkpoint=at(tmp_path, 1), draws=500)
    run(Coins(RATES), 2, checkpoint=at(tmp_path, 2, "b"), draws=700)
    assert run(Coins([0] * 40), 1, checkpoint=at(tmp_path, 1), draws=500) == first


def test_the_seed_is_recalled(tmp_path):
    seed = checkpoint_seed(tmp_path / "new" / "folder", None)
    assert checkpoint_seed(tmp_path / "new" / "folder", None) == seed
    assert checkpoint_seed(tmp_path / "new" / "folder", seed) == seed
    with pytest.raises(RiskcertError, match="differs in its seed"):
        checkpoint_seed(tmp_path / "new" / "folder", seed + 1)
    assert checkpoint_seed(tmp_path, 2**100) == checkpoint_seed(tmp_path, None) == 2**100


@pytest.mark.parametrize("content", [b"", b"my notes", b'{"format": 1}', b'{"riskcert_checkpoint": 1, "ru'])
def test_another_file_is_refused_and_kept(content, tmp_path):
    (tmp_path / FILE).write_bytes(content)
    for path in (tmp_path, tmp_path / FILE):
        with pytest.raises(RiskcertError, match="checkpoint"):
            checkpoint_seed(path, None)
    assert (tmp_path / FILE).read_bytes() == content


@pytest.mark.parametrize(
    "damage",
    [
        lambda tally: tally["histogram"].pop("1"),
        lambda tally: tally.update(done=10**6),
        lambda tally: tally["plan"].update(chunk_draws=0),
        lambda tally: tally["plan"].update(draws=10**15),
    ],
)
def test_counts_that_dont_match_the_plan_are_refused(damage, tmp_path):
    run(Coins(RATES), checkpoint=at(tmp_path), draws=500)
    stored = json.loads((tmp_path / FILE).read_text())
    damage(stored["runs"]["0"]["tally"])
    (tmp_path / FILE).write_text(json.dumps(stored))
    with pytest.raises(RiskcertError, match="new folder"):
        run(Coins(RATES), checkpoint=at(tmp_path), draws=500)
