"""The part of an agent that reads what its priced calls have cost and earned."""

from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel, ConfigDict

from ._base import Base, query


class Charge(BaseModel):
    """One run of a priced skill."""

    skill: str
    price: str


class Receipt(BaseModel):
    """What one call has cost. `keryx verify` checks its `model_dump_json()`."""

    # The signatures cover every field, those of a later node too.
    model_config = ConfigDict(extra="allow")

    id: str
    caller: str
    agent: str
    """The agent that was called."""
    signer: str
    """The key that answered: that agent's own, or a replica's."""
    charges: list[Charge]
    price: str
    """Their sum, such as "0.25 EUR"."""
    at: datetime
    request_sha256: str
    reply_sha256: str
    signature: str
    caller_signature: str | None
    """None until the caller has signed."""
    direction: str
    """`sold` if this agent answered the call, and `bought` if it made it."""
    partner: str


class StatementLine(BaseModel):
    """The calls with one partner, in one direction and one unit."""

    partner: str
    """An owner, a domain or an agent, as a rule would name it."""
    direction: str
    unit: str
    amount: Decimal
    """The sum of the receipts that both sides have signed."""
    calls: int
    unsigned_amount: Decimal
    unsigned_calls: int
    digest: str
    """The same on both sides if they have the same signed receipts."""


class Receipts(Base):
    async def receipts(
        self, *, since: datetime | None = None, until: datetime | None = None
    ) -> list[Receipt]:
        """Those for the priced calls that it has made or answered, oldest first."""
        lines = await self._items("GET", f"/receipts{_period(since, until)}")
        return [Receipt.model_validate(line) for line in lines]

    async def statement(
        self, *, since: datetime | None = None, until: datetime | None = None
    ) -> list[StatementLine]:
        """Its receipts, summed for each partner, direction and unit."""
        lines = await self._items("GET", f"/statement{_period(since, until)}")
        return [StatementLine.model_validate(line) for line in lines]

    async def waive_receipts(self, partner: str) -> int:
        """Lets a partner call priced skills again. Returns how many receipts it had left unsigned."""
        return int((await self._one("POST", "/receipts/waive", {"partner": partner}))["waived"])


def _period(since: datetime | None, until: datetime | None) -> str:
    """A time without a zone is local."""
    return query(
        since=since and since.astimezone().isoformat(), until=until and until.astimezone().isoformat()
    )
