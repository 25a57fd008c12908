"""A compressed ring is the plain one in less memory."""

import gymnasium
import numpy as np
import pytest
import torch
from harness import TINY, loop_of, settings
from scripted import pictures, reader_of

from dqn.acting import Timestep
from dqn.common.errors import UserError
from dqn.config.building.build import build_loop
from dqn.envs import Envs, Spaces
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.replay import Cadence, Prioritized, Ring, Sampler, Uniform
from dqn.replay.sampling.by_sequence import BySequence
from dqn.replay.sampling.samplers import drop
from dqn.replay.sequences import SequenceReader
from dqn.replay.storage.compressed import CompressedRing, ring_for
from dqn.runs.storage import load_tensors, save_tensors
from dqn.schedules import Clock

ENVS, MEMBERS = 3, 2
WIDTH = ENVS * MEMBERS


def spaces_of(side=12, dtype=np.uint8, stack=3):
    box = gymnasium.spaces.Box
    space = gymnasium.spaces.Tuple([box(0, 1, (side, side), dtype), box(0, 1e6, (1,))])
    return Spaces(tuple(fields_of(space)), Actions.of(gymnasium.spaces.Discrete(2)), stack, False)


def ticks_of(spaces, count, noisy=lambda tick: False):
    """Frames with one bright pixel, or noise, and the tick's number beside them."""
    rng, field, last = np.random.default_rng(0), spaces.fields[0], np.ones(WIDTH, bool)
    for tick in range(count):
        frames = np.zeros((WIDTH, np.prod(field.shape)))
        frames[range(WIDTH), rng.integers(frames.shape[1], size=WIDTH)] = 1
        frames += rng.integers(250, size=frames.shape) * noisy(tick)
        first, last = last, rng.random(WIDTH) < 0.15
        arrays = frames.astype(field.dtype).reshape(WIDTH, *field.shape), np.full((WIDTH, 1), tick)
        image, time, first_, last_ = map(torch.from_numpy, (*arrays, first, last))
        yield Timestep((image, time.float()), torch.ones(WIDTH), (~last_).float(), first_, last_)


def made(kind, spaces, capacity=40, sampler=Uniform):
    ring, sampler = kind(spaces, capacity, ENVS, lookahead=2, members=MEMBERS), sampler(capacity)
    sampler.plan(Cadence(32), ENVS)
    sampler.attach(ring)
    return ring, sampler


def feed(ring, sampler, step):
    sampler.admit(*ring.add(step, torch.zeros(WIDTH, dtype=torch.int64)))
    drop(sampler, ring.settle())


def assert_same_batches(sampler, one, other):
    rows = sampler.sample()[0].flatten()
    batches = (reader_of(ring, window_steps=2).read(rows) for ring in (one, other))
    torch.testing.assert_close(*batches, rtol=0, atol=0)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr("dqn.replay.storage.blocks.PAGE_BYTES", 1000)


@pytest.mark.parametrize(
    ("side", "dtype", "stack"), [(12, np.uint8, 3), (9, np.bool_, 1), (130, np.float32, 2)]
)
def test_batches_are_those_of_the_plain_ring_through_several_wraps(side, dtype, stack):
    spaces = spaces_of(side, dtype, stack)
    plain, packed = made(Ring, spaces), made(CompressedRing, spaces)
    for tick, step in enumerate(ticks_of(spaces, 60)):
        for pair in (plain, packed):
            feed(*pair, step)
        if tick > 4 and (side < 100 or tick % 7 == 0):  # Large frames are slow to compare.
            assert_same_batches(plain[1], plain[0], packed[0])


def as_on_a_gpu(spaces):
    """A compressed ring that keeps plain rows, as it does where they fit on the device."""
    ring, sampler = made(CompressedRing, spaces)
    ring._blocks, ring.data = {}, made(Ring, spaces)[0].data
    return ring, sampler


@pytest.mark.parametrize("count", [7, 16, 43])
@pytest.mark.parametrize("saver", ["plain", "host", "gpu"])
@pytest.mark.parametrize("loader", ["host", "gpu"])
def test_any_checkpoint_loads_on_any_device_and_goes_on(tmp_path, count, saver, loader):
    spaces = spaces_of(32)
    makers = {
        "plain": lambda: made(Ring, spaces),
        "host": lambda: made(CompressedRing, spaces),
        "gpu": lambda: as_on_a_gpu(spaces),
    }
    plain, saved, loaded = (makers[name]() for name in ("plain", saver, loader))
    steps = list(ticks_of(spaces, count + 9))
    for step in steps[:count]:
        for pair in (plain, saved):
            feed(*pair, step)
    save_tensors(tmp_path / "ring.pt", state := saved[0].state_dict())
    assert ("frames0" in state["rows"]) == (saver == "plain")
    loaded[0].load_state_dict(load_tensors(tmp_path / "ring.pt"))
    for step in steps[count:]:
        assert_same_batches(plain[1], plain[0], loaded[0])
        for pair in (plain, loaded):
            feed(*pair, step)


def test_memory_stays_level_once_the_ring_is_full():
    spaces = spaces_of(84)
    ring, sampler = made(CompressedRing, spaces, capacity=120)
    for step in ticks_of(spaces, 400):
        feed(ring, sampler, step)
    assert ring._blocks["frames0"].nbytes < ring.size * 84 * 84 / 50


def with_memory(monkeypatch, total, rings):
    def free():
        return total - sum(ring._blocks["frames0"].nbytes for ring in rings)

    for module in ("compressed", "room"):
        monkeypatch.setattr(f"dqn.replay.storage.{module}.free_host_memory", free)


def test_frames_that_do_not_compress_are_refused_within_the_first_ticks(monkeypatch):
    spaces = spaces_of(32)
    with_memory(monkeypatch, 10**6, [])
    pair = made(CompressedRing, spaces, capacity=1000)
    with pytest.raises(UserError, match=r"1,000 transitions cannot fit.*Lower replay.capacity"):
        for step in ticks_of(spaces, 16, noisy=lambda tick: True):
            feed(*pair, step)


@pytest.mark.parametrize("sampler", [Uniform, Prioritized])
def test_frames_that_stop_compressing_cost_the_oldest_transitions_only(monkeypatch, sampler):
    spaces, rings = spaces_of(32), []
    plain = made(Ring, spaces, capacity=300)
    with_memory(monkeypatch, 200_000, rings)
    ring, sampler = made(CompressedRing, spaces, 300, sampler)
    rings.append(ring)
    for tick, step in enumerate(ticks_of(spaces, 330, noisy=lambda tick: 30 < tick < 200)):
        feed(*plain, step)
        feed(ring, sampler, step)
        assert ring._blocks["frames0"].nbytes < 200_000
        if tick > 4 and tick % 3 == 0:
            assert_same_batches(sampler, ring, plain[0])
    assert "stopped growing" in ring.warning
    # With frames that compress again, it is back at its whole capacity.
    drawn = torch.cat([ring.take("frames1", sampler.sample()[0]) for _ in range(20)])
    assert drawn.min() < 235


def test_only_large_replays_of_images_are_compressed_by_default():
    spaces = spaces_of(84)
    assert ring_for(spaces, 10**5, 1, "auto") is ring_for(spaces, 10, 1, True) is CompressedRing
    assert ring_for(spaces, 10**4, 1, "auto") is ring_for(spaces, 10**5, 1, False) is Ring
    assert ring_for(spaces_of(4), 10, 1, True) is Ring


def test_training_in_graphs_gives_the_same_weights():
    config = settings("env=gym", "env.id=unused", "replay=prioritized", "torso=mlp", *TINY)
    plain = loop_of(config.changed(compress_replay=False), pictures())
    plain.run()
    said, config = [], config.changed(compress_replay=True)
    packed = build_loop(config, Envs(pictures(), 4), torch.device("cpu"), say=said.append)
    packed.run()
    assert packed.learner.ring.on_host and not said
    expected = plain.learner.network.weights(0)
    torch.testing.assert_close(packed.learner.network.weights(0), expected, rtol=0, atol=0)


@pytest.mark.parametrize("kind", [Uniform, Prioritized])
def test_no_sequence_is_drawn_whose_frames_were_dropped_for_lack_of_memory(monkeypatch, kind):
    spaces, rings = spaces_of(32), []
    sampler = BySequence(kind(300))
    reader = SequenceReader(state_size=1, length=4, burn_in=2, n_step=2)
    options = spaces, sampler.plan_reading(Cadence(32), ENVS, reader), ENVS
    plain = Ring(*options, lookahead=2, members=MEMBERS)
    with_memory(monkeypatch, 200_000, rings)
    rings.append(ring := CompressedRing(*options, lookahead=2, members=MEMBERS))
    sampler.attach(ring)
    for tick, step in enumerate(ticks_of(spaces, 250, noisy=lambda tick: 30 < tick < 100), 1):
        feed(plain, Sampler(), step)
        feed(ring, sampler, step)
        sampler.advance(Clock(1000, tick * ENVS, tick))
        if tick >= 8:
            burn_in = ring.around(sampler.sample()[0].flatten(), -2, -1).flatten()
            assert torch.equal(ring.stacks(burn_in)[0], plain.stacks(burn_in)[0])
    assert "stopped growing" in ring.warning
