"""An MCP server behind the official SDK's OAuth. It lets anyone log in, and takes each refresh token once.

POST /expire ends the access tokens, and POST /revoke the refresh tokens too.
"""

import secrets
import socket

import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from starlette.responses import Response

listener = socket.create_server(("127.0.0.1", 0))
ORIGIN = f"http://127.0.0.1:{listener.getsockname()[1]}"
clients, codes, access, refresh, grants = {}, {}, {}, {}, []


def issue(client, scopes, how):
    grants.append(how)
    tokens = OAuthToken(access_token=secrets.token_hex(), refresh_token=secrets.token_hex(), expires_in=3600)
    owner = {"client_id": client.client_id, "scopes": scopes}
    access[tokens.access_token] = AccessToken(token=tokens.access_token, resource=f"{ORIGIN}/mcp", **owner)
    refresh[tokens.refresh_token] = RefreshToken(token=tokens.refresh_token, **owner)
    return tokens


class Provider:
    async def get_client(self, client_id):
        return clients.get(client_id)

    async def register_client(self, client_info):
        clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        fields = params.model_dump(exclude={"state"})
        codes[code] = AuthorizationCode(code=code, client_id=client.client_id, expires_at=2**40, **fields)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        assert authorization_code.resource == f"{ORIGIN}/mcp"
        return issue(client, authorization_code.scopes, "login")

    async def load_refresh_token(self, client, refresh_token):
        return refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return issue(client, scopes, "refresh")

    async def load_access_token(self, token):
        return access.get(token)


settings = AuthSettings(
    issuer_url=ORIGIN,
    resource_server_url=f"{ORIGIN}/mcp",
    required_scopes=["wiki"],
    client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["wiki"]),
)
server = MCPServer("wiki", auth=settings, auth_server_provider=Provider(), log_level="CRITICAL")


@server.tool()
def history() -> dict[str, list[str]]:
    return {"grants": grants}


@server.custom_route("/expire", ["POST"])
async def expire(_):
    access.clear()
    return Response()


@server.custom_route("/revoke", ["POST"])
async def revoke(request):
    refresh.clear()
    return await expire(request)


print(f"{ORIGIN}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])
