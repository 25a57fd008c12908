"""Which episodes are open, and what each one waits for."""

from collections import OrderedDict
from typing import NamedTuple

from dqn.api.service.journal import Event, Journal, Kind
from dqn.common.errors import UserError

# Old events go a few at a time, so that no call waits long. A decision adds three at the most.
_FORGET_EVERY, _FORGET_AT_ONCE = 32, 256


class Latest(NamedTuple):
    """An open episode's latest decision: its count, and its row until it has had its reward."""

    decision: int
    unrewarded: bytes | None


class Ledger:
    """Writes the journal, and knows nothing that the journal does not tell.

    Args:
        journal: It is read from the start.
        patience: An episode is dropped once so many decisions have followed its latest.
        kept: How many decisions stay in the journal, at the least. No fewer than `patience`.

    Attributes:
        events: How many there have been.
        decisions: How many of those were decisions.
        open: The episodes, with the one that has waited longest first.
    """

    def __init__(self, journal: Journal, patience: int, kept: int) -> None:
        self._journal, self.patience, self.kept = journal, patience, kept
        self.events = self.decisions = 0
        self.open: OrderedDict[str, Latest] = OrderedDict()
        for event in journal.events():
            self._follow(event)

    def unrewarded(self, episode: str) -> bytes | None:
        """The row of the decision for which `episode` owes a reward, if it does."""
        return self.open[episode].unrewarded if episode in self.open else None

    def decide(self, episode: str, row: bytes, saved: int) -> None:
        """Add a decision. A checkpoint holds the first `saved` events, so those may be deleted."""
        while self.open:
            oldest, latest = next(iter(self.open.items()))
            if self.decisions - latest.decision < self.patience:
                break
            self._add(Event(self.events + 1, self.decisions, oldest, Kind.DROPPED))
        if self.decisions % _FORGET_EVERY == 0:
            self._journal.forget(saved, self.decisions - self.kept, _FORGET_AT_ONCE)
        self._add(Event(self.events + 1, self.decisions + 1, episode, Kind.DECISION, row=row))

    def reward(self, episode: str, kind: Kind, reward: float, row: bytes) -> None:
        """Add the reward for the latest decision of `episode`, unless none is owed."""
        if episode not in self.open:
            raise UserError(
                f"the episode {episode!r} is not open. It has had no action, or has ended, or was "
                f"dropped after {self.patience:,} decisions for others (patience)."
            )
        if self.open[episode].unrewarded is None:
            raise UserError(f"the latest action of the episode {episode!r} has its reward already.")
        self._add(Event(self.events + 1, self.decisions, episode, kind, reward, row))

    def _add(self, event: Event) -> None:
        try:
            self._journal.add(event)
            self._follow(event)
        except KeyboardInterrupt:  # It may have come between the two.
            for missed in self._journal.events(after=event.number - 1):
                self._follow(missed)
            raise

    def _follow(self, event: Event) -> None:
        self.events, self.decisions = event.number, event.decisions
        if event.kind == Kind.DECISION:
            self.open[event.episode] = Latest(event.decisions, event.row)
            self.open.move_to_end(event.episode)
        elif event.kind != Kind.REWARD:
            self.open.pop(event.episode, None)
        elif event.episode in self.open:  # Otherwise its decision has been deleted.
            self.open[event.episode] = self.open[event.episode]._replace(unrewarded=None)
