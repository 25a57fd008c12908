"""How the ranks find each other, in a store that may hold the keys of earlier attempts."""

from __future__ import annotations  # A build of torch may have no `distributed.Store`.

import contextlib
import functools
import itertools
import os
import secrets
import socket
import time
from datetime import timedelta

from torch import distributed

from dqn.common.errors import UserError, first_line
from dqn.common.ranks import Place

_TIME_TO_JOIN = timedelta(minutes=10)
_SECONDS_PER_LOOK = 0.01
_meetings = itertools.count()  # A script may train several runs, and they share one store.


def meet(place: Place) -> distributed.Store:
    """Wait for all ranks. Returns a part of their store that nothing has used before.

    torchrun keeps its store when it starts the ranks again, and its count of restarts differs
    between machines. So each rank posts a new token, which rank 0 answers with a new prefix.
    """
    store, token = _store(place), secrets.token_hex(8)
    lobby = distributed.PrefixStore(f"dqn/lobby/{next(_meetings)}", store)
    try:
        if place.rank:
            lobby.set(f"rank/{place.rank}", token)
            token = lobby.get(f"answer/{token}").decode()
        own = distributed.PrefixStore(f"dqn/{token}", store)
        own.set(f"joined/{place.rank}", "")
        deadline = time.monotonic() + _TIME_TO_JOIN.total_seconds()
        for rank in range(1, place.size) if place.rank == 0 else ():
            while not own.check([f"joined/{rank}"]):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"rank {rank} is missing")
                if lobby.check([f"rank/{rank}"]):
                    lobby.set(f"answer/{lobby.get(f'rank/{rank}').decode()}", token)
                time.sleep(_SECONDS_PER_LOOK)
        own.wait([f"joined/{rank}" for rank in range(place.size)], _TIME_TO_JOIN)
    except (RuntimeError, TimeoutError) as error:
        raise UserError(
            f"not all {place.size} ranks came to train ({first_line(error)}). Under torchrun, "
            "every process must make the same calls of dqn.train and dqn.resume."
        ) from None
    return own


def torchruns_store() -> distributed.Store | None:
    """The store that torchrun serves, if it serves one. It outlasts the ranks."""
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return None
    return _connection(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))


@functools.cache
def _connection(host: str, port: int) -> distributed.Store:
    try:
        return distributed.TCPStore(host, port, timeout=_TIME_TO_JOIN)
    except RuntimeError as error:
        raise UserError(f"torchrun cannot be reached: {first_line(error)}.") from None


@functools.cache
def _store(place: Place) -> distributed.Store:
    """torchrun's store. Under another launcher, rank 0 serves it."""
    if (store := torchruns_store()) is not None:
        return store
    try:
        server = _server_on_loopback(place)
        store = next(distributed.rendezvous("env://", timeout=_TIME_TO_JOIN))[0]
    except (ValueError, RuntimeError) as error:
        raise UserError(f"the ranks could not meet: {first_line(error)}.") from None
    del server  # Only now, as `store` has taken it over.
    return store


def _server_on_loopback(place: Place) -> distributed.Store | None:
    """torch's store listens on every network, unless its process already serves that port."""
    local = os.environ["MASTER_ADDR"] in ("127.0.0.1", "localhost")
    if place.rank == 0 and place.local_size == place.size and local:
        # The port may be taken by the script's own process group. If not, torch names the fault.
        with contextlib.suppress(OSError, OverflowError, KeyError):
            port = int(os.environ["MASTER_PORT"])
            return distributed.TCPStore(
                "127.0.0.1",
                port,
                is_master=True,
                wait_for_workers=False,
                multi_tenant=True,
                master_listen_fd=socket.create_server(("127.0.0.1", port)).detach(),
            )
    return None
