import signal
import time

import pytest
import torch
from harness import loop_of, settings
from rank_tools import on_ranks, results
from torch import nn

from dqn.common.errors import UserError
from dqn.common.ranks import Place, reducing
from dqn.ranks.exchange import Exchange
from dqn.ranks.group import joined
from dqn.ranks.shares import Resources, require_room, require_same, share_of
from dqn.replay import Batch


def batches(rows):
    """Later rows are far from earlier ones, so no rank's own statistics could pass for all."""
    generator = torch.Generator().manual_seed(1)
    spread = torch.linspace(1, 50, rows)
    for _ in range(4):
        obs, next_obs = torch.randn(2, rows, 4, generator=generator) * spread[:, None] + 7
        reward, weights = torch.rand(2, rows, generator=generator)
        action = torch.randint(2, (rows,), generator=generator)
        discount = torch.full((rows,), 0.9)
        yield (obs, action, reward * spread, discount, next_obs, action), weights


def learn(learner, rank=0, size=1):
    for columns, weights in batches(12):
        own = [column.chunk(size)[rank] for column in columns]
        learner.learn(Batch(*own, None, None), weights.chunk(size)[rank])
        learner.finish_update()
    return {name: value.numpy() for name, value in learner.network.state_dict().items()}


@pytest.mark.parametrize(
    ("head", "size", "one_machine"), [("scalar", 2, False), ("categorical", 2, True)]
)
def test_the_update_of_ranks_equals_that_of_one_process_on_the_joined_batch(
    head, size, one_machine
):
    # Plain descent, since Adam would hide a gradient of the wrong size.
    config = settings(f"head={head}", "optimizer=sgd", "lr=0.1", "max_grad_norm=1", "num_envs=1")
    learner = loop_of(config).learner
    before = {name: value.clone() for name, value in learner.network.state_dict().items()}

    def work(rank):
        with joined(Place.here()) as ranks, reducing(Exchange(learner, ranks.reduce).reduce):
            ranks.broadcast()
            weights = learn(learner, rank, size)
            ranks.gather()
            return weights

    first, *others = results(on_ranks(work, size, one_machine))
    for name, alone in learn(learner).items():
        assert all((other[name] == first[name]).all() for other in others)
        assert first[name] == pytest.approx(alone, rel=1e-4, abs=1e-5), name
    moved = [name for name in before if (before[name].numpy() != first[name]).any()]
    assert len(moved) > 0.8 * len(before)


@pytest.mark.parametrize("one_machine", [True, False])
def test_messages_of_any_length_and_tensors_of_any_layout_arrive(one_machine):
    def work(rank):
        with joined(Place.here()) as ranks:
            heard = [ranks.gather("x" * n * rank or None) for n in (0, 230, 70_000)]
            ranks.broadcast()
            images = torch.arange(24.0).view(1, 2, 3, 4) * rank
            tensors = [images.to(memory_format=torch.channels_last), torch.tensor(2.0 - rank)]
            ranks.reduce(tensors, "mean")
            ranks.reduce(peak := [torch.tensor([rank, -rank]).double()], "max")
            ranks.gather()
            return heard, [tensor.flatten().tolist() for tensor in (*tensors, *peak)]

    (heard, reduced), *others = results(on_ranks(work, 3, one_machine))
    assert heard == [[None] * 3, *[[None, "x" * n, "x" * 2 * n] for n in (230, 70_000)]]
    assert reduced == [list(range(24)), [1], [2, 0]]
    assert others == [(heard, reduced)] * 2


@pytest.mark.parametrize("one_machine", [True, False])
def test_a_busy_rank_is_awaited_hears_of_signals_and_can_fail_with_its_reason(one_machine):
    def work(rank):
        with joined(Place.here()) as ranks:
            if rank == 2:
                ranks.signals.request(signal.SIGTERM)
            while rank == 1 and not ranks.signals.received:
                time.sleep(0.01)
            assert ranks.gather(rank) == [0, 1, 2]
            if rank == 1:
                raise UserError("the file is missing")
            ranks.gather()

    told = "RankLost: rank 1 has stopped: the file is missing"
    errors = [ending.error for ending in on_ranks(work, 3, one_machine)]
    assert errors == [told, "UserError: the file is missing", told]


def test_buffers_and_the_gradients_of_weights_that_one_rank_left_unused_are_averaged():
    learner = loop_of(settings("num_envs=1")).learner
    torso = learner.network.network.torso
    torso.norm = nn.BatchNorm1d(1)

    def with_a_rank_of_fours(tensors, how):
        for tensor in tensors:
            tensor.add_(4).div_(2)

    Exchange(learner, with_a_rank_of_fours)
    learner.optimizer.share_gradients([torso.norm.weight])
    assert (torso.norm.running_mean, torso.norm.running_var, torso.norm.weight.grad) == (2, 2.5, 2)


def test_each_rank_gets_its_share_and_a_gpu_of_its_own(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    whole = settings("num_envs=9", "batch_size=64", "replay.capacity=1000").changed(device="auto")
    shares = [share_of(whole, Place(rank, 4, rank % 2, 2)) for rank in range(4)]
    sizes = {(s.num_envs, s.batch_size, s.replay["capacity"], s.steps_per_update) for s in shares}
    assert sizes == {(3, 16, 250, whole.steps_per_update)}
    assert [share.device for share in shares] == ["cuda:0", "cuda:1"] * 2
    assert len({share.seed for share in shares}) == 4


def test_what_ranks_cannot_share_is_refused_with_the_reason():
    whole, three = settings("num_envs=1"), Place(0, 3)
    with pytest.raises(UserError, match="such as batch_size=66"):
        share_of(whole.changed(batch_size=64), three)
    with pytest.raises(UserError, match="seeds are separate agents"):
        share_of(whole.changed(seeds=2), three)
    require_same(whole.changed(threads=3, run_dir="elsewhere"), whole.model_dump(), 1)
    with pytest.raises(UserError, match="seed is 1 on rank 1, and 0 on rank 0"):
        require_same(whole.changed(seed=1), whole.model_dump(), 1)
    rank = Resources("a", None, envs=1, replay_bytes=60, free_bytes=100)
    require_room([rank, rank._replace(machine="b")])
    with pytest.raises(UserError, match="replays of the ranks on a need"):
        require_room([rank, rank])
    with pytest.raises(UserError, match="different settings: gamma=0, and none"):
        require_room([rank, rank._replace(machine="b", surveyed="gamma=0")])
    with pytest.raises(UserError, match="the same GPU"):
        require_room([rank._replace(gpu="GPU-1"), rank._replace(gpu="GPU-1", machine="b")])
