"""Deep Q-learning. One whole update is here, from `update` down to `fit`."""

import functools
import itertools
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from dqn.common.errors import FaultyPart
from dqn.common.shapes import require_rows
from dqn.exploration import Exploration
from dqn.learners.base import Learner
from dqn.learners.return_range import BoundTargets, ReturnRange
from dqn.networks import Population, Readout
from dqn.networks.encoder import Inputs
from dqn.objectives import LossTerms
from dqn.optimizers import ScheduledOptimizer
from dqn.replay import Batch, Replay
from dqn.returns import Returns
from dqn.schedules import Clock
from dqn.target_sync import TargetSync
from dqn.targets import TargetRule
from dqn.values import ActionValues, Atoms
from dqn.values.atoms import require_atoms

Augmentation = Callable[[Inputs], Inputs]


class DeepLearner(Learner):
    """DQN and its descendants. B is the number of rows in a batch, over all seeds.

    Args:
        network: One network for each seed.
        encoder: From raw observations to the network's inputs.
        exploration: Chooses the actions.
        target: The target rule.
        target_sync: How the target network follows, if the rule has one.
        replay: Stores the steps, and gives the batches.
        optimizer: Takes the steps of gradient descent.
        device: Where to train.
        returns: How the steps after a row make its target. The default is the n-step return.
        augmentation: Changes the inputs of each batch.
        losses: Further terms of the loss, by name.
        bound_targets: Keeps targets within what the rewards seen could add up to.
        act_with_target: Lets the target network act, be evaluated and be saved as the policy.
    """

    reads_next_obs = True

    def __init__(
        self,
        network: Population,
        encoder: nn.Module,
        exploration: Exploration,
        target: TargetRule,
        target_sync: TargetSync | None,
        replay: Replay,
        optimizer: ScheduledOptimizer,
        device: torch.device,
        returns: Returns | None = None,
        augmentation: Augmentation | None = None,
        losses: Mapping[str, Population] | None = None,
        bound_targets: BoundTargets = "auto",
        act_with_target: bool = False,
    ) -> None:
        sync = target_sync if target.uses_target_network else None
        super().__init__(network, encoder, exploration, target, sync, replay, device, returns)
        if act_with_target:
            self.policy_network = self.q_function.network = self.target_network
        self.augmentation = augmentation
        self.register("augmentation", augmentation)
        self.losses = LossTerms(losses or {}, self.network, self.target_network)
        if self.losses:
            self.register("losses", self.losses.modules, trained=True)
        storing = [term for term in self.losses.terms.values() if term.network.stores_extras]
        self._extras += [functools.partial(term.call, "extras") for term in storing]

        weights = itertools.chain(self.network.parameters(), self.losses.modules.parameters())
        readouts = [module for module in self.network.modules() if isinstance(module, Readout)]
        optimizer.attach(weights, network.size, readouts)
        self.optimizer, self.update_fits_a_graph = optimizer, optimizer.fits_a_graph
        self._saved["optimizer"] = optimizer
        self._components.append(optimizer.inner)
        self.surgery.attach(optimizer.inner, self.losses.terms)

        self.return_range = ReturnRange(self.network, replay.spaces, self.rule, bound_targets)
        self.return_range.to(device)
        if self.return_range.bounds:  # Otherwise training does not depend on it.
            self.register("return_range", self.return_range)
        self.open_replay(self.losses.window_steps, self.reads_next_obs)
        if replay.has_all_rewards and not (self.losses or self.return_range.bounds):
            self.return_range.stored = replay.rewards
        self._is_whole = False

    @torch.enable_grad()
    def update(self) -> None:
        """Sample a batch, learn from it, and tell the replay how wrong each row was."""
        rows, weights, content = self.replay.sample()
        batch = content.encoded(self.inputs, self.network, self.target_network)
        priorities = require_rows(self.learn(batch, weights), rows.numel(), self, "learn")
        self.replay.reprioritize(rows, priorities)
        self.surgery.keep_buffers()

    @torch.no_grad()
    def inputs(self, stacks: tuple[Tensor, ...]) -> Inputs:
        """Raw stacked frames as floats, augmented if the run does that."""
        inputs: Inputs = self.encoder(stacks)
        return inputs if self.augmentation is None else self.augmentation(inputs)

    def learn(self, batch: Batch, weights: Tensor | None) -> Tensor:
        """One update. A subclass may make another target, and end in `self.fit` as this does.

        Args:
            batch: B transitions.
            weights: The weight of each row's loss [B], or None if all are 1.

        Returns:
            Each row's new priority in replay, [B].
        """
        return self.fit(batch, self.targets(batch), weights)

    @torch.no_grad()
    def targets(self, batch: Batch) -> Atoms:
        """The return [B, M] that the value of each row's action is moved towards."""
        batch = self.losses.with_bonuses(batch, in_window=self.returns.reads_window)
        target = self.returns(batch, self.rule, self.estimates)
        return self.return_range.follow(batch.reward, batch.discount, target)

    def predict(self, batch: Batch) -> tuple[ActionValues, Tensor | None]:
        """The values of `batch.obs`, and the features [B, F] behind them if a term needs those."""
        if not self.losses:
            return self.network.values(batch.obs), None
        outputs, features = self.network.call("with_features", batch.obs)
        return ActionValues(self.network.network.head, outputs), features

    def fit(self, batch: Batch, target: Atoms, weights: Tensor | None) -> Tensor:
        """One step of gradient descent.

        Args:
            batch: B transitions.
            target: The return of each, [B, M], in the user's units. No gradient flows through it.
            weights: The weight of each row's loss [B], or None if all are 1.

        Returns:
            Each row's new priority in replay, [B].
        """
        head, rows = self.network.network.head, len(batch.reward)
        target = require_atoms(target, rows, "the target that is given to fit").detach()
        with torch.no_grad():
            scaled_target = head.update_scale(target)
        with torch.enable_grad():
            values, features = self.predict(batch)
            outputs = values.outputs_of(batch.action)
            losses = td_loss = require_rows(head.loss(outputs, scaled_target), rows, head, "loss")
            if weights is not None:
                losses = head.loss_before_weights(td_loss, outputs, scaled_target, weights)
            terms = self.losses(batch, values, features, target)
            loss = weighted_loss(sum(terms.values(), losses), weights, self.network.size)
            self.optimizer.zero_grad()
            loss.backward()
        with torch.no_grad():
            gradient_norm = self.optimizer.clip_gradients()
            self.optimizer.step()
            error = head.error(outputs, scaled_target)
            figures = {"loss": td_loss, **values.figures(outputs, error), **terms}
            figures |= head.diagnostics(scaled_target)
            figures = self.averages.without_padding(weights, figures)
            self.averages.add(grad_norm=gradient_norm, **figures)
            return head.priority(td_loss, error)

    def prepare(self, clock: Clock) -> int:
        self.optimizer.advance(clock)
        return super().prepare(clock)

    def finish_update(self) -> None:
        super().finish_update()
        if not self._is_whole:
            self._require_whole_update()

    def _require_whole_update(self) -> None:
        """A subclass's `learn` may skip steps on which other settings rest."""
        name, scale = type(self).__name__, self.network.network.head.return_scale
        wanted = self.return_range.is_required or self.returns.reads_window
        if wanted and not self.return_range.has_followed:
            raise FaultyPart(
                f"{name} makes its own targets, which bound_targets=true and returns= would not "
                "reach. Leave those keys out, or start from `self.targets(batch)`."
            )
        if scale is None or scale.has_followed:
            self._is_whole = True
            return
        if any(weight.grad is not None for weight in self.network.parameters()):
            raise FaultyPart(
                f"{name} made an update without `self.fit`, so its values have no scale and would "
                "all stay 0. Call `self.fit(batch, target, weights)`, or set scale_values=false "
                "and any head.low and head.high."
            )

    def schedules(self) -> dict[str, float]:
        return super().schedules() | {"lr": self.optimizer.lr}


def weighted_loss(losses: Tensor, weights: Tensor | None, seeds: int = 1) -> Tensor:
    """Σ over seeds of mean_i(w_i · loss_i), so each seed gets the gradient that it would alone."""
    mean = (losses if weights is None else losses * weights).mean()
    return mean if seeds == 1 else mean * seeds
