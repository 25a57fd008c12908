"""The server of docs/examples, on loopback."""

import http.client
import json
import multiprocessing
import random
import runpy
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from served import SMALL, agent_in, events_in, transitions_in

from dqn.api.service.journal import Kind, row_type

uvicorn = pytest.importorskip("uvicorn")
pytest.importorskip("fastapi")
anyio = pytest.importorskip("anyio")
EXAMPLE = Path(__file__).parents[3] / "docs" / "examples" / "server.py"
CLIENTS, KILLS, LENGTH = 8, 20, 4
SETTINGS = {"checkpoint_every": 20, "n_step": 1}


class Client:
    """Makes episodes of four steps, and repeats a call until it has had an answer."""

    def __init__(self, index):
        self.index, self.offers, self.rewarded, self.in_doubt = index, [], 0, False

    def step(self, at):
        """Its customer, features and profit."""
        return f"{self.index}-{at // LENGTH}", [self.index, at, 0], self.index * 10_000 + at

    def call(self, server):
        customer, features, profit = self.step(self.rewarded)
        acts, left = len(self.offers) == self.rewarded, self.rewarded % LENGTH == LENGTH - 1
        body = {"features": features} if acts else {"profit": profit, "left": left}
        body = json.dumps(body | {"customer": customer})
        is_retry, self.in_doubt = self.in_doubt, True
        server.request(
            "POST", "/act" if acts else "/observe", body, {"Content-Type": "application/json"}
        )
        answer = server.getresponse()
        content = json.loads(answer.read())
        # A reward that was taken just before the kill is refused when it comes again.
        assert answer.status == 200 or (answer.status == 409 and is_retry and not acts)
        self.in_doubt = False
        if acts:
            self.offers.append(content["offer"])
        else:
            self.rewarded += 1

    def run(self, port, until):
        server = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        try:
            while self.rewarded < until:
                self.call(server)
        except (ConnectionError, http.client.HTTPException):
            pass
        finally:
            server.close()


@pytest.mark.slow
def test_no_answered_call_is_lost_or_counted_twice_under_twenty_kills(tmp_path):
    make_app = runpy.run_path(EXAMPLE)["make_app"]
    with agent_in(tmp_path, **SETTINGS) as agent:  # Each server then has all its imports.
        kind = row_type(agent.policy.spaces)
    uvicorn.Config(lambda scope: None, log_config=None).load()
    anyio.run(anyio.to_thread.run_sync, int)

    def serve(listener):
        config = uvicorn.Config(make_app(tmp_path, **SMALL), log_level="warning")
        uvicorn.Server(config).run([listener])

    clients, rng = [Client(index) for index in range(CLIENTS)], random.Random(0)
    for start in range(KILLS + 1):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
            server = multiprocessing.get_context("fork").Process(target=serve, args=[listener])
            server.start()
        furthest = max(client.rewarded for client in clients)
        until = 10_000 if start < KILLS else (furthest // LENGTH + 1) * LENGTH
        goal = sum(client.rewarded for client in clients) + rng.randrange(5, 25)
        with ThreadPoolExecutor(CLIENTS) as pool:
            calls = [pool.submit(client.run, port, until) for client in clients]
            try:
                while not all(call.done() for call in calls):
                    time.sleep(0.003)
                    if start < KILLS and sum(client.rewarded for client in clients) >= goal:
                        break
                assert server.is_alive()
            finally:
                server.kill()
                server.join()
        for call in calls:
            call.result()
    assert {client.rewarded for client in clients} == {until}

    answered = [(*c.step(at), offer) for c in clients for at, offer in enumerate(c.offers)]
    decisions, rewards = [], []
    for event in events_in(tmp_path):
        if event.kind == Kind.DECISION:
            [row] = np.frombuffer(event.row, kind)
            decisions.append((event.episode, row["0"].tolist(), row["action"]))
        else:
            rewards.append((event.episode, event.reward))
    assert sorted(decisions) == sorted((who, seen, offer) for who, seen, _, offer in answered)
    assert sorted(rewards) == sorted((who, profit) for who, _, profit, _ in answered)
    agent_in(tmp_path).close()
    learnt = sorted(row[:3] for row in transitions_in(tmp_path))
    assert learnt == sorted((seen, offer, profit) for _, seen, profit, offer in answered)
