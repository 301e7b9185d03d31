"""Customer records behind other projects' SDKs, with no label of their own. Usage: servers.py mcp|rest"""

import json
import socket
import sys

from customers import ssn
from pydantic import BaseModel


class Record(BaseModel):
    city: str
    ssn: str


def record(id: int) -> Record:
    return Record(city="Oslo", ssn=ssn(id))


def serve_mcp() -> None:
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("records", log_level="ERROR")
    server.tool()(record)

    @server.tool(structured_output=False)
    def as_json(id: int) -> str:
        return record(id).model_dump_json()

    @server.tool(structured_output=False)
    def as_prose(id: int) -> str:
        return f"Lives in Oslo. Number: {ssn(id)}"

    @server.tool(structured_output=False)
    def renamed(id: int) -> str:
        return json.dumps({"city": "Oslo", "social": ssn(id)})

    @server.tool()
    def offices() -> str:
        return "Oslo"

    @server.resource("records://{id}")
    def resource(id: int) -> str:
        return ssn(id)

    server.run()


def serve_rest() -> None:
    import uvicorn
    from fastapi import FastAPI, HTTPException

    app = FastAPI(generate_unique_id_function=lambda route: route.name)
    app.get("/records/{id}")(record)

    @app.get("/locked/{id}")
    def locked(id: int) -> Record:
        raise HTTPException(500, f"the row {ssn(id)} is locked")

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


serve_mcp() if sys.argv[1] == "mcp" else serve_rest()
