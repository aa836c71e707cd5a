"""The official Python SDK as an MCP server and its authorization server, on a listening fd.

The SDK has the endpoints and their checks. This adds the storage, and an owner who always agrees.
"""

import secrets
import socket
import sys
import time

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

listener = socket.socket(fileno=int(sys.argv[1]))
origin = f"http://127.0.0.1:{listener.getsockname()[1]}"


class Provider:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        if client_id not in ("client_secret_basic", "client_secret_post"):
            return self.clients.get(client_id)
        return OAuthClientInformationFull(
            client_id=client_id,
            client_secret="made-up client:secret+",
            token_endpoint_auth_method=client_id,
            redirect_uris=[f"http://localhost:{sys.argv[2]}/callback"],
            scope="notes",
        )

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        self.codes[code] = AuthorizationCode(
            code=code,
            client_id=client.client_id,
            expires_at=time.time() + 300,
            **params.model_dump(exclude={"state"}),
        )
        uri = str(params.redirect_uri)
        return construct_redirect_uri(uri, code=code, state=params.state, iss=origin)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.get(authorization_code)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, authorization_code):
        return self.issue(self.codes.pop(authorization_code.code))

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self.issue(self.refresh.pop(refresh_token.token))

    def issue(self, grant):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        fields = grant.model_dump(include={"client_id", "scopes", "resource"})
        self.access[access] = AccessToken(token=access, **fields)
        self.refresh[refresh] = RefreshToken(token=refresh, **fields)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


provider = Provider()
settings = AuthSettings(
    issuer_url=origin,
    resource_server_url=f"{origin}/mcp",
    validate_token_resource=True,
    required_scopes=["notes"],
    client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["notes"]),
)
mcp = MCPServer("notes", auth_server_provider=provider, auth=settings)


@mcp.tool()
def spend() -> str:
    """Gives the caller's access token, which is then no longer good."""
    return provider.access.pop(get_access_token().token).token


uvicorn.Server(uvicorn.Config(mcp.streamable_http_app(), log_level="warning")).run([listener])
