"""All that the trials of an env have settled, and what its user should hear of that."""

from typing import NamedTuple

from dqn.envs.makers import Maker
from dqn.envs.masks import PLACES
from dqn.envs.trials.rows import notes_on
from dqn.envs.trials.sharing import Sharing
from dqn.envs.trials.trial import TRIAL_STEPS, Trial


class TriedEnv(NamedTuple):
    """How to make an env, what playing it showed, and how many instances of it there can be."""

    maker: Maker
    trial: Trial
    sharing: Sharing

    def notes(
        self, may_step: bool, instances: str, seed_globals: bool | str, action_mask: bool | str
    ) -> list[str]:
        """Sentences for the opening lines. The arguments are the env's settings of those names."""
        notes = self._on_instances(may_step, instances)
        if drawn := " and ".join(self.trial.handling.generators):
            notes.append(f"The env draws from {drawn}, so each instance gets a seeded stream.")
        if drawn := " and ".join(self.maker.generators if seed_globals == "auto" else ()):
            notes.append(f"Its constructor draws from {drawn}: every instance gets the same draws.")
        return notes + self._on_masks(action_mask) + notes_on(self.trial.handling.sets)

    def _on_instances(self, may_step: bool, asked: str) -> list[str]:
        found = self.sharing.instances
        notes, reason = [], self.sharing.reason or f"env.instances={found}"
        if found == "one":
            work = "trains and evaluates" if may_step else "trains"
            notes.append(f"One instance of the env {work}: {reason}.")
        elif found == "one_per_process":
            notes.append(f"Each instance of the env has a process of its own: {reason}.")
        if may_step and not self.trial.repeats:
            notes.append("The env does not repeat from a seed, so two runs of one seed differ.")
            if found == "many" and asked == "auto":
                notes[-1] += " If its instances share a simulator or device, set env.instances=one."
        return notes

    def _on_masks(self, asked: bool | str) -> list[str]:
        handling = self.trial.handling
        if self.trial.gives_masks:
            joined = ", joined end to end" if handling.mask_layout == "joined" else ""
            return [f"Action masks come from {PLACES[handling.mask_source]}{joined}."]
        if asked is True and self.trial.play.steps:
            return [f"env.action_mask=true, but no mask came in the first {TRIAL_STEPS} steps."]
        return []
