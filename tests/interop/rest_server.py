"""A shop on FastAPI, with the document that FastAPI writes. Usage: rest_server.py [PORT]

Its key is `open-sesame`. It prints its URL.
"""

import socket
import sys
from decimal import Decimal
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import Cookie, Depends, FastAPI, Form, Header, HTTPException, Query, Request, UploadFile
from fastapi.responses import PlainTextResponse, RedirectResponse, Response
from pydantic import BaseModel, Field


def check_key(x_api_key: Annotated[str, Header()]) -> None:
    if x_api_key != "open-sesame":
        raise HTTPException(401, f"{x_api_key} is not the key")


app = FastAPI(
    title="Shop",
    description="Sells stationery.",
    dependencies=[Depends(check_key)],
    generate_unique_id_function=lambda route: route.name,
)


class Item(BaseModel):
    name: str = Field(pattern=r"^\w+$")
    note: str | None = None
    parts: list["Item"] = []


class Card(BaseModel):
    kind: Literal["card"]
    number: int


class Cash(BaseModel):
    kind: Literal["cash"]


class Order(BaseModel):
    item: str
    count: int = Field(gt=0)
    payment: Annotated[Card | Cash, Field(discriminator="kind")] = Cash(kind="cash")


items = {"pen": Item(name="pen")}


@app.get("/items")
def list_items() -> list[Item]:
    return list(items.values())


@app.get("/items/export", response_class=PlainTextResponse)
def export_items() -> str:
    return "\n".join(items)


@app.get("/items/{name}")
def get_item(name: str) -> Item:
    """Looks an item up."""
    if name not in items:
        raise HTTPException(404, f"there is no {name}")
    return items[name]


@app.get("/items/{name}/picture", response_class=Response)
def get_picture(name: str) -> Response:
    return Response(b"\x89PNG\xff", media_type="image/png")


@app.post("/items", status_code=201)
def add_item(item: Item) -> Item:
    items[item.name] = item
    return item


@app.delete("/items/{name}", status_code=204)
def remove_item(name: str) -> None:
    del items[name]


@app.post("/orders", responses={402: {"description": "The card was declined"}})
def add_order(order: Order) -> dict[str, Any]:
    if isinstance(order.payment, Card):
        raise HTTPException(402, "declined")
    return {"id": 7, "item": order.item, "count": order.count}


@app.get("/echo/{text}")
def echo(
    request: Request,
    text: str,
    tag: Annotated[list[str] | None, Query()] = None,
    price: Decimal | None = None,
    x_note: Annotated[str | None, Header()] = None,
    theme: Annotated[str | None, Cookie()] = None,
) -> dict[str, Any]:
    given = {"text": text, "tag": tag, "price": price, "x-note": x_note, "theme": theme}
    return {"given": given, "headers": dict(request.headers)}


@app.post("/login")
def log_in(user: Annotated[str, Form()], scopes: Annotated[list[str], Form()]) -> dict[str, Any]:
    return {"user": user, "scopes": scopes}


@app.post("/uploads")
async def upload(files: list[UploadFile], label: Annotated[str, Form()]) -> dict[str, Any]:
    return {label: [[file.filename, file.content_type, (await file.read()).hex()] for file in files]}


@app.get("/answer", response_model=Item)
def answer(status: int, text: str = "", to: str = "") -> Response:
    """Strays from its document."""
    return RedirectResponse(to, status) if to else Response(text, status, media_type="application/json")


listener = socket.create_server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
