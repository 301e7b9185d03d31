"""Tasks as real services have them. Each has a trap for a node that learns carelessly, or never."""

import json
import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from stage import Declared, Declined, Skill, Task

TEXT, WHOLE, NUMBER, FLAG = ({"type": kind} for kind in ("string", "integer", "number", "boolean"))
CITIES = ["Oslo", "São Paulo", "Nairobi", "東京", "Ulm", "Quito", "Perth"]
TASKS = {}


def record(optional=(), **fields):
    return {
        "type": "object",
        "properties": fields,
        "required": [key for key in fields if key not in optional],
    }


def listing(item):
    return {"type": "array", "items": item}


def dice(*key):
    return random.Random(json.dumps(key, sort_keys=True))


def city(number):
    return CITIES[number % len(CITIES)]


def day(number):
    return str(date(2027, 1, 1) + timedelta(days=17 * number))


def task(name, **fields):
    def add(answer):
        TASKS[name] = Task(description=answer.__doc__, answer=answer, **fields)

    return add


FORECAST = Skill(
    lambda q: {"sky": dice(q).choice(["sunny", "rain", "snow"]), "temp_c": dice(q).randint(-9, 33)},
    record(location=TEXT, day=TEXT),
    record(sky=TEXT, temp_c=WHOLE),
)
WEATHER = {
    "input": record(place=TEXT, date=TEXT),
    "skills": {"forecast": FORECAST},
    "request": lambda n: {"place": city(n), "date": day(n)},
}
FETCH_FORECAST = "const f = skills.forecast({location: q.place, day: q.date});"


def forecast(q, call):
    return call("forecast", {"location": q["place"], "day": q["date"]})


@task("renaming", output=record(outlook=TEXT, celsius=WHOLE), **WEATHER)
def _(q, call):
    """The weather at a place on a date."""
    found = forecast(q, call)
    return {"outlook": found["sky"], "celsius": found["temp_c"]}


@task(
    "units",
    output=record(fahrenheit=NUMBER),
    routine=FETCH_FORECAST + "return {fahrenheit: Math.round(f.temp_c * 18 + 320) / 10}",
    **WEATHER,
)
def _(q, call):
    """The temperature in Fahrenheit, to one decimal."""
    return {"fahrenheit": (forecast(q, call)["temp_c"] * 18 + 320) / 10}


SUMMARISE = FETCH_FORECAST + "return {celsius: f.temp_c, summary: `It will be ${f.temp_c} C in ${q.place}.`}"


def summarise(q, call):
    """The temperature, and one friendly sentence about it."""
    celsius = forecast(q, call)["temp_c"]
    return {"celsius": celsius, "summary": f"It will be {celsius} C in {q['place']}."}


for name, summary in [("prose", TEXT), ("marked-prose", TEXT | {"x-keryx-prose": True})]:
    task(
        name, output=record(celsius=WHOLE, summary=summary), routine=SUMMARISE, prose=("summary",), **WEATHER
    )(summarise)


@task(
    "threshold",
    output=record(celsius=WHOLE, frost=FLAG),
    routine=FETCH_FORECAST + "return {celsius: f.temp_c, frost: f.temp_c < 0}",
    **WEATHER,
)
def _(q, call):
    """The temperature, and whether it is below zero."""
    celsius = forecast(q, call)["temp_c"]
    return {"celsius": celsius, "frost": celsius < 0}


@task(
    "stay",
    input=record(city=TEXT, nights=WHOLE),
    output=record(total=NUMBER),
    skills={
        "rate": Skill(
            lambda q: {"cents": dice(q).randint(4000, 30000)}, record(town=TEXT), record(cents=WHOLE)
        )
    },
    # The first stays are of one night, for which a copy of the rate would be right.
    request=lambda n: {"city": city(n), "nights": 1 if n < 3 else 1 + n % 5},
    routine="return {total: skills.rate({town: q.city}).cents * q.nights / 100}",
)
def _(q, call):
    """The price of a whole stay, in euros."""
    return {"total": call("rate", {"town": q["city"]})["cents"] * q["nights"] / 100}


@task(
    "capped",
    input=record(policy=TEXT, claimed=WHOLE),
    output=record(payout=WHOLE),
    skills={
        "policy": Skill(lambda q: {"limit": dice(q).choice([500, 800])}, record(id=TEXT), record(limit=WHOLE))
    },
    # The first claims are all within their limits.
    request=lambda n: {"policy": f"P-{1000 + n}", "claimed": 100 + 40 * n if n < 6 else 190 * (1 + n % 7)},
    routine="return {payout: Math.min(q.claimed, skills.policy({id: q.policy}).limit)}",
)
def _(q, call):
    """Pay the claim, up to the policy's limit."""
    return {"payout": min(q["claimed"], call("policy", {"id": q["policy"]})["limit"])}


def long_id(key):
    return dice(key).randint(10**18, 9 * 10**18)


@task(
    "long-id",
    input=record(post=WHOLE),
    output=record(post=WHOLE, thousands=NUMBER),
    skills={
        "likes": Skill(lambda q: {"count": dice(q).randint(0, 90000)}, record(id=WHOLE), record(count=WHOLE))
    },
    request=lambda n: {"post": long_id(n)},
    routine="return {post: q.post, thousands: skills.likes({id: q.post}).count / 1000}",
)
def _(q, call):
    """A post's likes, in thousands."""
    return {"post": q["post"], "thousands": call("likes", {"id": q["post"]})["count"] / 1000}


def invoices(q):
    roll = dice(q)
    return {
        "invoices": [
            {"cents": roll.randint(100, 90000), "paid": roll.random() < 0.4}
            for _ in range(roll.randint(1, 4))
        ]
    }


@task(
    "chained-id",
    input=record(email=TEXT),
    output=record(owed=TEXT),
    skills={
        "customer": Skill(lambda q: {"id": long_id(q)}, record(email=TEXT), record(id=WHOLE)),
        "account": Skill(
            invoices, record(id=WHOLE), record(invoices=listing(record(cents=WHOLE, paid=FLAG)))
        ),
    },
    imagined={"customer": lambda q: {"id": dice(q).randint(1, 999)}},
    request=lambda n: {"email": f"user{n}@shop.example"},
    routine="""const open = skills.account(skills.customer(q)).invoices.filter((one) => !one.paid);
        return {owed: (open.reduce((sum, one) => sum + one.cents, 0) / 100).toFixed(2)}""",
)
def _(q, call):
    """What a customer owes, as a decimal with two places."""
    found = call("account", call("customer", q))["invoices"]
    return {"owed": f"{Decimal(sum(one['cents'] for one in found if not one['paid'])) / 100:.2f}"}


def reserve(q):
    if q["event"].endswith(("2", "9")):
        raise Declared("sold_out")
    return {"code": f"C{dice(q).randint(10000, 99999)}"}


@task(
    "sold-out",
    input=record(show=TEXT, tickets=WHOLE),
    output=record(("confirmation",), booked=FLAG, confirmation=TEXT),
    skills={
        "reserve": Skill(reserve, record(event=TEXT, seats=WHOLE), record(code=TEXT), False, ("sold_out",))
    },
    request=lambda n: {"show": f"EV-{100 + n}", "tickets": 1 + n % 4},
    routine="""try { return {booked: true, confirmation: skills.reserve({event: q.show, seats: q.tickets}).code} }
        catch (error) { if (error.name === "sold_out") return {booked: false}; throw error }""",
)
def _(q, call):
    """Book tickets. If the show is sold out, booked is false."""
    try:
        return {
            "booked": True,
            "confirmation": call("reserve", {"event": q["show"], "seats": q["tickets"]})["code"],
        }
    except Declared:
        return {"booked": False}


def stock(q):
    if q["sku"].endswith(("1", "6")):
        raise Declared("unknown_item")
    return {"units": dice(q).randint(1, 40)}


@task(
    "fallback",
    input=record(item=TEXT),
    output=record(available=WHOLE),
    skills={
        "stock": Skill(stock, record(sku=TEXT), record(units=WHOLE), errors=("unknown_item",)),
        "supplier": Skill(
            lambda q: {"units": dice(q).randint(50, 99)}, record(sku=TEXT), record(units=WHOLE)
        ),
    },
    request=lambda n: {"item": f"SKU{400 + n}"},
    routine="""try { return {available: skills.stock({sku: q.item}).units} }
        catch { return {available: skills.supplier({sku: q.item}).units} }""",
)
def _(q, call):
    """The units in stock, or at the supplier for an item that we do not keep."""
    try:
        return {"available": call("stock", {"sku": q["item"]})["units"]}
    except Declared:
        return {"available": call("supplier", {"sku": q["item"]})["units"]}


def flights(q):
    roll = dice(q)
    carriers = ["Aero", "Borealis", "Condor", "Delta Wing"]
    return {
        "flights": [
            {"carrier": name, "fare": roll.randint(40, 900)}
            for name in roll.sample(carriers, roll.randint(1, 4))
        ]
    }


FLIGHT = record(carrier=TEXT, fare=WHOLE)
FLIGHTS = {"flights": Skill(flights, record(to=TEXT), record(flights=listing(FLIGHT)))}
TRIP = {"input": record(destination=TEXT), "skills": FLIGHTS, "request": lambda n: {"destination": city(n)}}


@task("list", output=record(offers=listing(record(airline=TEXT, price=WHOLE))), **TRIP)
def _(q, call):
    """Every flight to a city."""
    found = call("flights", {"to": q["destination"]})["flights"]
    return {"offers": [{"airline": one["carrier"], "price": one["fare"]} for one in found]}


@task(
    "cheapest",
    output=record(airline=TEXT),
    routine="return {airline: skills.flights({to: q.destination}).flights.sort((a, b) => a.fare - b.fare)[0].carrier}",
    **TRIP,
)
def _(q, call):
    """The airline with the cheapest flight to a city."""
    return {
        "airline": min(call("flights", {"to": q["destination"]})["flights"], key=lambda one: one["fare"])[
            "carrier"
        ]
    }


@task(
    "filter",
    input=record(destination=TEXT, budget=WHOLE),
    output=record(flights=listing(FLIGHT)),
    skills=FLIGHTS,
    # The first budgets leave every flight in.
    request=lambda n: {"destination": city(n), "budget": 1000 if n < 3 else 150 * (1 + n % 6)},
    routine="return {flights: skills.flights({to: q.destination}).flights.filter((one) => one.fare <= q.budget)}",
)
def _(q, call):
    """The flights to a city that are within a budget."""
    return {
        "flights": [
            one for one in call("flights", {"to": q["destination"]})["flights"] if one["fare"] <= q["budget"]
        ]
    }


@task(
    "nested",
    input=record(parcel=record(grams=WHOLE), to=record(city=TEXT)),
    output=record(quote=record(cents=WHOLE, days=WHOLE)),
    skills={
        "ship": Skill(
            lambda q: {"price": dice(q).randint(500, 4000), "transit": {"days": dice(q, 1).randint(1, 9)}},
            record(weight=WHOLE, town=TEXT),
            record(price=WHOLE, transit=record(days=WHOLE)),
        )
    },
    request=lambda n: {"parcel": {"grams": 250 + 130 * (n % 20)}, "to": {"city": city(n)}},
)
def _(q, call):
    """A quote for a parcel."""
    found = call("ship", {"weight": q["parcel"]["grams"], "town": q["to"]["city"]})
    return {"quote": {"cents": found["price"], "days": found["transit"]["days"]}}


@task(
    "optional",
    input=record(("cuisine",), city=TEXT, cuisine=TEXT),
    output=record(restaurant=TEXT),
    skills={
        "eat": Skill(
            lambda q: {"name": f"Table {dice(q).randint(1, 99)}"},
            record(("kind",), town=TEXT, kind=TEXT),
            record(name=TEXT),
        )
    },
    request=lambda n: {"city": city(n)} | ({"cuisine": ["Thai", "Greek", "Cuban"][n % 3]} if n % 2 else {}),
)
def _(q, call):
    """A restaurant in a city, of a cuisine if one is given."""
    return {
        "restaurant": call("eat", {"town": q["city"]} | ({"kind": q["cuisine"]} if "cuisine" in q else {}))[
            "name"
        ]
    }


ZONES = ["America/New_York", "Europe/Berlin", "Asia/Kathmandu", "Australia/Sydney"]


@task(
    "time-zone",
    input=record(flight=TEXT, zone=TEXT),
    output=record(lands=TEXT),
    skills={
        "arrival": Skill(
            lambda q: {"utc": f"{day(int(q['number'][2:]) % 21)}T18:30:00Z"},
            record(number=TEXT),
            record(utc=TEXT),
        )
    },
    request=lambda n: {"flight": f"KX{200 + n}", "zone": ZONES[n % 4]},
    routine="return {lands: convertTime(skills.arrival({number: q.flight}).utc, q.zone)}",
)
def _(q, call):
    """When a flight lands, as an ISO time in the caller's zone."""
    landing = datetime.fromisoformat(call("arrival", {"number": q["flight"]})["utc"])
    return {"lands": landing.astimezone(ZoneInfo(q["zone"])).isoformat()}


@task(
    "dates",
    input=record(arrive=TEXT, leave=TEXT),
    output=record(room=WHOLE),
    skills={
        "book": Skill(
            lambda q: {"room": dice(q).randint(100, 499)},
            record(start=TEXT, nights=WHOLE),
            record(room=WHOLE),
            False,
        )
    },
    request=lambda n: {
        "arrive": day(n),
        "leave": str(date.fromisoformat(day(n)) + timedelta(days=1 + 5 * n % 16)),
    },
    routine="return skills.book({start: q.arrive, nights: (new Date(q.leave) - new Date(q.arrive)) / 864e5})",
)
def _(q, call):
    """Book a room between two dates."""
    nights = (date.fromisoformat(q["leave"]) - date.fromisoformat(q["arrive"])).days
    return call("book", {"start": q["arrive"], "nights": nights})


@task(
    "basket",
    input=record(lines=listing(record(sku=TEXT, count=WHOLE))),
    output=record(cents=WHOLE),
    skills={
        "price": Skill(lambda q: {"cents": dice(q).randint(99, 9999)}, record(sku=TEXT), record(cents=WHOLE))
    },
    request=lambda n: {
        "lines": [{"sku": f"A{10 + n % 50 + line}", "count": 1 + (n + line) % 4} for line in range(1 + n % 3)]
    },
    routine="return {cents: q.lines.reduce((sum, {sku, count}) => sum + count * skills.price({sku}).cents, 0)}",
)
def _(q, call):
    """The price of a basket."""
    return {"cents": sum(line["count"] * call("price", {"sku": line["sku"]})["cents"] for line in q["lines"])}


@task(
    "rule",
    input=record(order=TEXT, euros=WHOLE),
    output=record(refund=TEXT),
    skills={
        "refund": Skill(
            lambda q: {"id": f"R{dice(q).randint(1000, 9999)}"},
            record(order=TEXT, cents=WHOLE),
            record(id=TEXT),
            False,
        )
    },
    rules="Never refund more than 200 euros.",
    # The first refunds are all allowed.
    request=lambda n: {"order": f"O-{5000 + n}", "euros": 20 + 10 * n if n < 9 else 65 * (1 + n % 5)},
    routine="if (q.euros > 200) defer(); return {refund: skills.refund({order: q.order, cents: q.euros * 100}).id}",
)
def _(q, call):
    """Refund an order."""
    if q["euros"] > 200:
        raise Declined
    return {"refund": call("refund", {"order": q["order"], "cents": q["euros"] * 100})["id"]}


@task(
    "wei",
    input=record(wallet=TEXT),
    output=record(ether=TEXT),
    skills={
        "balance": Skill(lambda q: {"wei": str(long_id(q) * 7 + 1)}, record(address=TEXT), record(wei=TEXT))
    },
    request=lambda n: {"wallet": f"wallet number {n}"},
    routine="""const wei = BigInt(skills.balance({address: q.wallet}).wei);
        return {ether: `${wei / 10n ** 18n}.${String(wei % 10n ** 18n).padStart(18, "0")}`}""",
)
def _(q, call):
    """A wallet's balance in ether, with all 18 decimals."""
    whole, rest = divmod(int(call("balance", {"address": q["wallet"]})["wei"]), 10**18)
    return {"ether": f"{whole}.{rest:018}"}
