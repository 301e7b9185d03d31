"""A server on the official SDK with what MCP's conformance suite asks for. Usage: mcp_showcase.py both|modern|sse"""

import asyncio
import json
import socket
import sys
import warnings

import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import JSONResponse

warnings.simplefilter("ignore")
server = MCPServer("showcase", version="1", log_level="CRITICAL")

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR42mNgAAAAAgAB5Sfe/AAAAABJRU5ErkJggg=="
IMAGE = types.ImageContent(data=PIXEL, mime_type="image/png")
NOTE = types.EmbeddedResource(
    resource=types.TextResourceContents(uri="test://note", mime_type="text/plain", text="A note")
)
GREETING = [types.SamplingMessage(role="user", content=types.TextContent(text="Greet me"))]
SAMPLE = types.CreateMessageRequest(params=types.CreateMessageRequestParams(messages=GREETING, max_tokens=9))
ROOTS = types.ListRootsRequest()


def tool(function):
    return server.tool(f"test_{function.__name__}", description=function.__name__, structured_output=False)(
        function
    )


def prompt(function):
    return server.prompt(f"test_{function.__name__}", description=function.__name__)(function)


def form(**properties):
    return {"type": "object", "properties": properties}


def field(name, kind="string"):
    params = types.ElicitRequestFormParams(message=name, requested_schema=form(**{name: {"type": kind}}))
    return types.ElicitRequest(params=params)


def needs(ctx, state=None, **requests):
    """The result that asks for these, unless the host has answered them."""
    if requests.keys() <= (ctx.input_responses or {}).keys():
        return None
    return types.InputRequiredResult(input_requests=requests, request_state=state)


def answers(ctx):
    return json.dumps({key: answer.model_dump(mode="json") for key, answer in ctx.input_responses.items()})


async def elicited(ctx, message, schema):
    answer = await ctx.session.elicit_form(message, schema, related_request_id=ctx.request_id)
    return f"action={answer.action}, content={json.dumps(answer.content)}"


@tool
def simple_text():
    return "Some text"


@tool
def image_content():
    return IMAGE


@tool
def audio_content():
    return types.AudioContent(data="UklGRgAAAABXQVZF", mime_type="audio/wav")


@tool
def embedded_resource():
    return NOTE


@tool
def multiple_content_types():
    return [types.TextContent(text="Three kinds"), IMAGE, NOTE]


@tool
def error_handling():
    raise ToolError("It always fails")


@tool
async def tool_with_logging(ctx: Context):
    for step in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await ctx.info(step)
        await asyncio.sleep(0.05)
    return "logged"


@tool
async def logging_tool(ctx: Context):
    await ctx.info("quiet")
    await ctx.error("loud")
    return "logged"


@tool
async def tool_with_progress(ctx: Context):
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
        await asyncio.sleep(0.05)
    return "done"


@tool
async def sampling(prompt: str, ctx: Context):
    asked = [types.SamplingMessage(role="user", content=types.TextContent(text=prompt))]
    answer = await ctx.session.create_message(asked, max_tokens=100, related_request_id=ctx.request_id)
    return f"LLM response: {answer.content.text}"


@tool
async def elicitation(message: str, ctx: Context):
    return await elicited(ctx, message, form(username={"type": "string"}, email={"type": "string"}))


@tool
async def elicitation_sep1034_defaults(ctx: Context):
    schema = form(
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )
    return await elicited(ctx, "Defaults", schema)


@tool
async def elicitation_sep1330_enums(ctx: Context):
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Value {n}"} for n in (1, 2, 3)]
    schema = form(
        untitledSingle=plain,
        titledSingle={"type": "string", "oneOf": titled},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["A", "B", "C"]},
        untitledMulti={"type": "array", "items": plain},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )
    return await elicited(ctx, "Choices", schema)


@tool
def missing_capability(ctx: Context):
    if not ctx.client_capabilities.sampling:
        raise MCPError(-32021, "It needs sampling", {"requiredCapabilities": {"sampling": {}}})
    return "able"


@tool
def streaming_elicitation(ctx: Context):
    return needs(ctx, name=field("name")) or answers(ctx)


@tool
async def trigger_tool_change(ctx: Context):
    await ctx.notify_tools_changed()
    return "told"


@tool
async def trigger_prompt_change(ctx: Context):
    await ctx.notify_prompts_changed()
    return "told"


@tool
async def trigger_update(ctx: Context):
    await ctx.notify_resource_updated("test://static-text")
    return "told"


@tool
def input_required_result_elicitation(ctx: Context):
    return needs(ctx, user_name=field("name")) or answers(ctx)


@tool
def input_required_result_sampling(ctx: Context):
    return needs(ctx, capital_question=SAMPLE) or answers(ctx)


@tool
def input_required_result_list_roots(ctx: Context):
    return needs(ctx, client_roots=ROOTS) or answers(ctx)


@tool
def input_required_result_request_state(ctx: Context):
    return needs(ctx, "ok", confirm=field("ok", "boolean")) or f"state-{ctx.request_state}"


@tool
def input_required_result_tampered_state(ctx: Context):
    return input_required_result_request_state(ctx)


@tool
def input_required_result_multiple_inputs(ctx: Context):
    return needs(ctx, "all", user_name=field("name"), greeting=SAMPLE, client_roots=ROOTS) or answers(ctx)


@tool
def input_required_result_multi_round(ctx: Context):
    if ctx.request_state is None:
        return needs(ctx, "first", step1=field("name"))
    return needs(ctx, "second", step2=field("color")) or answers(ctx)


@tool
def input_required_result_capabilities(ctx: Context):
    return needs(ctx, wanted=SAMPLE if ctx.client_capabilities.sampling else field("name")) or answers(ctx)


@prompt
def simple_prompt():
    return "A prompt"


@prompt
def prompt_with_arguments(arg1: str, arg2: str):
    return f"{arg1} and {arg2}"


@prompt
def prompt_with_embedded_resource(resourceUri: str):
    note = types.TextResourceContents(uri=resourceUri, mime_type="text/plain", text="A note")
    return [{"role": "user", "content": types.EmbeddedResource(resource=note)}]


@prompt
def prompt_with_image():
    return [{"role": "user", "content": IMAGE}]


@prompt
def input_required_result_prompt(ctx: Context):
    return needs(ctx, user_context=field("context")) or answers(ctx)


@server.resource("test://static-text", description="Text", mime_type="text/plain")
def static_text():
    return "Some text"


@server.resource("test://static-binary", description="Bytes", mime_type="image/png")
def static_binary():
    return b"\x89PNG"


@server.resource("test://template/{id}/data", description="By id", mime_type="application/json")
def template(id: str):
    return json.dumps({"id": id})


@server.completion()
async def complete(*_):
    return types.Completion(values=["paris"])


async def accept(*_):
    return types.EmptyResult()


for method, params in [
    ("logging/setLevel", types.SetLevelRequestParams),
    ("resources/subscribe", types.SubscribeRequestParams),
    ("resources/unsubscribe", types.UnsubscribeRequestParams),
]:
    server._lowlevel_server.add_request_handler(method, params, accept)


def only_modern(app):
    async def guarded(scope, receive, send):
        if scope["type"] == "http" and dict(scope["headers"]).get(b"mcp-protocol-version") != b"2026-07-28":
            return await JSONResponse({"error": "Use 2026-07-28"}, 400)(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


kind = sys.argv[1]
app = server.sse_app() if kind == "sse" else server.streamable_http_app()
listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/{'sse' if kind == 'sse' else 'mcp'}", flush=True)
config = uvicorn.Config(
    only_modern(app) if kind == "modern" else app, log_level="critical", timeout_graceful_shutdown=0
)
uvicorn.Server(config).run([listener])
