"""An agent on ANP's own SDK that takes only signed requests. Usage: anp_server.py CERTIFICATE KEY"""

import socket
import sys

import uvicorn
from anp.authentication import DidWbaVerifierConfig
from anp.openanp import AgentConfig, Context, anp_agent, interface
from anp.openanp.middleware import create_auth_middleware
from fastapi import FastAPI


@anp_agent(AgentConfig(name="Calc", did="did:wba:localhost:calc", description="Does sums", prefix="/agent"))
class Calc:
    @interface
    async def add(self, a: int, b: int, ctx: Context) -> dict:
        """Adds two integers."""
        return {"sum": a + b, "caller": ctx.did}

    @interface
    async def fail(self) -> dict:
        """Never works."""
        raise ValueError("out of ink")


app = FastAPI()
app.include_router(Calc().router())
secret = "s" * 64
app.middleware("http")(create_auth_middleware(DidWbaVerifierConfig(secret, secret, "HS256")))
listener = socket.create_server(("127.0.0.1", 0))
print(f"https://localhost:{listener.getsockname()[1]}/agent/ad.json", flush=True)
config = uvicorn.Config(app, log_level="critical", ssl_certfile=sys.argv[1], ssl_keyfile=sys.argv[2])
uvicorn.Server(config).run([listener])
