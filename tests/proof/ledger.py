"""What was sent and what arrived, and the verdict on the two."""

from collections import Counter
from dataclasses import dataclass, field

from harness import require
from nodes import Json


@dataclass
class Faults:
    lost: int = 0
    duplicated: int = 0
    out_of_order: int = 0
    altered: int = 0

    def __str__(self) -> str:
        return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in vars(self).items())


@dataclass
class Ledger:
    """The messages from one sender to one recipient. Each text starts with its number."""

    texts: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    """Of the messages that the sender has reported as queued, by number."""
    arrived: list[Json] = field(default_factory=list)
    """As the recipient's inbox listed them."""
    _distinct: set[str] = field(default_factory=set)

    def compose(self, padding: str) -> str:
        self.texts.append(f"{len(self.texts)} {padding}")
        return self.texts[-1]

    def accept(self, number: int, identifier: str) -> None:
        if number == len(self.ids):
            self.ids.append(identifier)
        require(self.ids[number] == identifier, f"resending message {number} made a second message")

    def arrive(self, message: Json) -> None:
        self.arrived.append(message)
        self._distinct.add(message["id"])

    def missing(self, accepted: int) -> int:
        """How many of the first `accepted` messages have not arrived."""
        return sum(identifier not in self._distinct for identifier in self.ids[:accepted])


def audit(ledgers: list[Ledger]) -> Faults:
    """Goes by the texts, so a message that arrives twice under two ids is still a duplicate."""
    faults = Faults()
    for ledger in ledgers:
        numbers = {text: number for number, text in enumerate(ledger.texts)}
        # A counter keeps its keys in the order of their first appearance.
        copies = Counter(numbers.get(message.get("text", "")) for message in ledger.arrived)
        faults.altered += copies.pop(None, 0)
        faults.lost += len(numbers) - len(copies)
        faults.duplicated += copies.total() - len(copies)
        highest = -1
        for number in copies:
            assert number is not None
            faults.out_of_order += number < highest
            highest = max(highest, number)
    return faults


def check_audit() -> None:
    """A verdict of "no faults" means something only if each fault would have been seen."""
    for arrivals, expected in (
        ("abc", Faults()),
        ("ac", Faults(lost=1)),
        ("abcb", Faults(duplicated=1)),
        ("acb", Faults(out_of_order=1)),
        ("abx", Faults(lost=1, altered=1)),
    ):
        found = audit([Ledger(texts=list("abc"), arrived=[{"text": text} for text in arrivals])])
        require(found == expected, f"the audit finds {found} when abc arrives as {arrivals}")
