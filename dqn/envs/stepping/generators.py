"""Gives an env that draws from `np.random`, `random` or torch's generator streams of its own."""

import contextlib
import dis
import importlib
import inspect
import pickle
import random
import sys
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

import gymnasium
import numpy as np
from numpy.random import mtrand

from dqn.envs.objects import layers

# Every instance is built from the same draws, so that training, evaluation and `dqn eval` meet
# one task. An env may call `seed(0)` itself, and that has to show as a change of state.
_BUILD_SEED = 0x5EED_D09


class _Python:
    """A stream of `random`: `enter` puts it in the global one's place, `leave` notes its state."""

    def __init__(self, seed: int) -> None:
        self._state: Any = random.Random(seed).getstate()

    get: Any = staticmethod(random.getstate)
    put: Any = staticmethod(random.setstate)

    def enter(self) -> None:
        self.put(self._state)

    def leave(self) -> None:
        self._state = self.get()

    def fingerprint(self) -> Any:
        return self._state


class _Torch(_Python):
    def __init__(self, seed: int) -> None:
        self._state = importlib.import_module("torch").Generator().manual_seed(seed).get_state()

    @staticmethod
    def get() -> Any:
        return importlib.import_module("torch").get_rng_state()

    @staticmethod
    def put(state: Any) -> None:
        importlib.import_module("torch").set_rng_state(state)

    def fingerprint(self) -> Any:
        return self._state.numpy().tobytes()


class _NumPy(_Python):
    """Swaps the bit generator, which is many times faster than copying its state."""

    def __init__(self, seed: int) -> None:
        self._state = np.random.MT19937(seed)

    @staticmethod
    def get() -> Any:
        # A swap forgets the second of a pair of normal draws, which the state holds.
        return mtrand.get_bit_generator(), np.random.get_state(legacy=False)

    @staticmethod
    def put(state: Any) -> None:
        mtrand.set_bit_generator(state[0])
        np.random.set_state(state[1])

    def enter(self) -> None:
        mtrand.set_bit_generator(self._state)

    def leave(self) -> None:
        pass

    def fingerprint(self) -> Any:
        return pickle.dumps(self._state.state)


_STREAMS: dict[str, type[_Python]] = {"np.random": _NumPy, "random": _Python, "torch": _Torch}


def loaded_generators() -> tuple[str, ...]:
    """The global generators that this process has."""
    return tuple(name for name in _STREAMS if name != "torch" or name in sys.modules)


def named_generators(env: gymnasium.Env[Any, Any]) -> tuple[str, ...]:
    """The global generators that the env's methods name: a trial can miss a rare draw."""
    owners = {
        id(getattr(named, "__self__", None))
        for layer in layers(env)
        for kind in type(layer).__mro__
        if not kind.__module__.startswith("gymnasium.")
        for name, method in vars(kind).items()
        if inspect.isfunction(method) and name not in ("__init__", "render")
        for named in _named_by(method.__code__, method.__globals__)
    }
    draws: dict[str, Any] = {"np.random": np.random.rand, "random": random.random}
    return tuple(name for name, draw in draws.items() if id(draw.__self__) in owners)


def _named_by(code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
    """The functions that `code` reaches from a global name, through modules only."""
    value = None
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            value = names.get(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and inspect.ismodule(value):
            value = vars(value).get(step.argval)
        else:
            value = None
        if inspect.isroutine(value):
            yield value
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _named_by(inner, names)


@contextlib.contextmanager
def preserved(names: Sequence[str]) -> Iterator[None]:
    """Puts these global generators back as they were."""
    states = [_STREAMS[name].get() for name in names]
    try:
        yield
    finally:
        for name, state in zip(names, states, strict=True):
            _STREAMS[name].put(state)


class Streams:
    """One stream for each of the generators `names`. Enter it only within `preserved(names)`."""

    def __init__(self, names: Sequence[str], seed: int) -> None:
        # Python and torch would otherwise run the same algorithm from related seeds.
        seeds = np.random.SeedSequence(seed).generate_state(len(_STREAMS)).tolist()
        own = dict(zip(_STREAMS, seeds, strict=True))
        self._streams = {name: _STREAMS[name](own[name]) for name in names}
        self._fresh = {name: stream.fingerprint() for name, stream in self._streams.items()}

    def __enter__(self) -> None:
        for stream in self._streams.values():
            stream.enter()

    def __exit__(self, *_: object) -> None:
        for stream in self._streams.values():
            stream.leave()

    def used(self) -> tuple[str, ...]:
        """The generators that have been drawn from, or seeded."""
        streams = self._streams.items()
        return tuple(name for name, each in streams if each.fingerprint() != self._fresh[name])


@contextlib.contextmanager
def fixed_draws(names: Sequence[str]) -> Iterator[Streams]:
    """For building an env: the generators `names` give the same numbers every time."""
    streams = Streams(names, _BUILD_SEED)
    with preserved(names), streams:
        yield streams


class OwnStreams(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Starts the env's streams anew at each seeded reset, so it repeats whatever others draw."""

    def __init__(self, env: gymnasium.Env[Any, Any], names: Sequence[str]) -> None:
        super().__init__(env)
        self._names, self.streams = names, Streams(names, _BUILD_SEED)
        self._later_seeds: np.random.Generator | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is None:
            later = self._later_seeds
            with self.streams:
                return self.env.reset(seed=None if later is None else int(later.integers(2**31)))
        self.streams = Streams(self._names, seed)
        with self.streams:
            result = self.env.reset(seed=seed)
        # Many a reset calls `np.random.seed(seed)`, and None would seed it from the system.
        self._later_seeds = np.random.default_rng([seed, 1]) if self.streams.used() else None
        return result

    def step(self, action: Any) -> Any:
        with self.streams:
            return self.env.step(action)
