"""Gives an offline run the weights that do best on episodes which it has not learnt from."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dqn.acting import QFunction
from dqn.data import Log
from dqn.data.holdout import Split
from dqn.networks import Population
from dqn.networks.critic import Critic
from dqn.networks.population import Weights
from dqn.training.callbacks import Callback
from dqn.training.console import say
from dqn.training.estimation.histories import Histories
from dqn.training.estimation.procedure import UPDATES, value_on
from dqn.training.estimation.regression import fit_clone, fit_critic
from dqn.training.estimation.selection import challenger
from dqn.training.estimation.transitions import Transitions
from dqn.training.live_run import LiveRun
from dqn.training.loop import Loop

SEED = 0  # of every fit, as for `dqn estimate`, which so repeats a run's figures
_FIRST_KEPT = 32  # updates


class Chooser(Callback):
    """Keeps the weights each time that the number of updates has doubled, and chooses at the end.

    A network learns what holds in general before it learns a small log by heart. The last weights
    stay unless earlier ones are surely better. The chosen ones are put into the network, so all
    that follows is about them: the final evaluation, the estimate and the policy's files.

    With a memory, a critic also reads the states of the last weights. No other weights could use
    it, so it serves the choice alone and is not kept.
    """

    def __init__(self, loop: Loop, log: Log, split: Split, gamma: float) -> None:
        self._loop, self.log, self.split, self.gamma = loop, log, split, gamma
        self.has_memory = bool(loop.learner.q_function.state_size)
        self._updates = 0  # when weights were last kept
        self._kept: list[dict[str, Any]] = []  # each a `step`, and every member's `weights`
        self._choices: list[dict[str, Any]] = []  # each member's `step`, `weights` and `last`
        self._critics: list[tuple[Weights, Weights]] = []  # of a policy, and of its critic

    @property
    def updates(self) -> int:
        """Of each fit. A trial of a few steps need not wait longer for these than for itself."""
        return max(1, min(UPDATES, self._loop.learner.updates))

    def step_of(self, member: int) -> int:
        """When the weights that the member now has were reached."""
        return self._choices[member]["step"] if self._choices else self._loop.clock.steps

    def critic_of(self, weights: Weights) -> Weights | None:
        """The weights of the critic that has been fitted to the policy with `weights`, if any."""
        for policy, critic in self._critics:
            if all(torch.equal(weights[name], own) for name, own in policy.items()):
                return critic
        return None

    def add_critic(self, run: LiveRun, weights: Weights) -> None:
        """Fit one to the policy with `weights`, unless it has one."""
        if self.critic_of(weights) is None and not self.has_memory:
            with self._loop.paused(), torch.no_grad():
                critic = self._fitted(self.data(run), weights)[0]
            self._critics.append((weights, critic.cpu().state_dict()))

    def data(self, run: LiveRun) -> Transitions:
        return Transitions(self.log, self.split, self.gamma, run.learner.device, run.check)

    def policy(self, weights: Weights) -> QFunction:
        learner = self._loop.learner
        network = copy.deepcopy(learner.policy_network.members()[0])
        network.load_state_dict(weights)
        return QFunction(learner.encoder, Population([network]).view(noisy=False))

    def on_tick(self, run: LiveRun) -> None:
        if self._choices:
            return
        if run.updates >= max(_FIRST_KEPT, 2 * self._updates) and self.split.choose.any():
            self._updates = run.updates
            self._kept.append({"step": run.step, "weights": self._weights()})
        # In the last tick, so that a choice which is interrupted has no final evaluation after it.
        if run.finished:
            self._choose(run, [kept for kept in self._kept if kept["step"] < run.step])

    on_start = on_tick

    def on_training_end(self, run: LiveRun) -> None:
        if not self._choices:  # An evaluation has stopped the run, so these weights are wanted.
            self._choose(run, [])

    def _choose(self, run: LiveRun, earlier: list[dict[str, Any]]) -> None:
        self._loop.check_weights()
        say("Judging the policy by the data.")
        data = self.data(run)
        with self._loop.paused(), torch.no_grad():
            clone = functools.cache(lambda of: fit_clone(of, self.split.learn, self.updates, SEED))
            found = [
                self._choice(data, clone, last, earlier, member)
                for member, last in enumerate(self._weights())
            ]
        self._choices = [choice for choice, _ in found]
        self._critics = [
            (choice["weights"], critic) for choice, critic in found if not self.has_memory
        ]
        self._put("weights")
        for member, choice in enumerate(self._choices):
            if choice["step"] < run.step:
                say(
                    f"{f'seed_{member}: ' * (len(found) > 1)}The policy has the weights of step "
                    f"{choice['step']:,}, which do better on held-out data than the last."
                )

    def restored(self, run: LiveRun) -> None:
        """After a checkpoint is loaded. A run that is extended goes on from its last weights."""
        self._put("weights" if run.finished else "last")
        if not run.finished:
            self._choices, self._critics = [], []

    def _fitted(self, data: Transitions, weights: Weights) -> tuple[Critic, Tensor]:
        """The critic of the policy with `weights`, and its action on each row."""
        chosen = data.choices(self.policy(weights))
        return fit_critic(data, chosen, self.split.learn, self.updates, SEED), chosen

    def _choice(
        self,
        data: Transitions,
        clone: Callable[[Transitions], Critic],
        last: Weights,
        earlier: list[dict[str, Any]],
        member: int,
    ) -> tuple[dict[str, Any], Weights]:
        if self.has_memory:
            data = Histories(data, self.policy(last))
        step, weights, (critic, chosen) = self._loop.clock.steps, last, self._fitted(data, last)
        others = [self.policy(kept["weights"][member]) for kept in earlier]
        if others and (index := challenger(data, chosen, critic, clone(data), others)) is not None:
            # One step of a policy may gain where the whole of it loses, so it must win that too.
            rival = self._fitted(data, earlier[index]["weights"][member])
            ours, theirs = (
                value_on(data, *each, self.split.choose).value for each in ((critic, chosen), rival)
            )
            # In a game these are the values of self-play, which say nothing of strength.
            if theirs > ours or data.log.spaces.two_player:
                step, weights = earlier[index]["step"], earlier[index]["weights"][member]
                critic = rival[0]
        return {"step": step, "weights": weights, "last": last}, critic.cpu().state_dict()

    def _weights(self) -> list[Weights]:
        network = self._loop.learner.policy_network
        return [network.weights(member) for member in range(network.size)]

    def _put(self, which: str) -> None:
        members = self._loop.learner.policy_network.members()
        for index, choice in enumerate(self._choices):
            members[index].load_state_dict(choice[which])

    def state_dict(self) -> dict[str, Any]:
        chosen = {"choices": self._choices, "critics": list(self._critics)}
        return {"updates": self._updates, "kept": self._kept} | chosen

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._updates, self._kept = state["updates"], state["kept"]
        self._choices, self._critics = state["choices"], state["critics"]


class CriticsOfBest(Callback):
    """Follows an evaluator, whose best weights may be others than the chosen ones."""

    def __init__(self, chooser: Chooser, best: Callable[[], list[dict[str, Any] | None]]) -> None:
        self._chooser, self._best = chooser, best

    def on_training_end(self, run: LiveRun) -> None:
        for best in filter(None, [] if run.error else self._best()):
            self._chooser.add_critic(run, best["weights"])
