"""A Python SDK client that python.mjs drives, one JSON object to a line.

Its settings are its argument. It reads `{command, params}` and answers each in turn with `{result}` or
`{error}`. Notifications and questions from the server are reported as `{received}`, and a page that a
person has to visit as `{browse}`.
"""

import asyncio
import json
import sys
import warnings
from contextlib import AsyncExitStack

from mcp import Client, MCPDeprecationWarning, MCPError, StdioServerParameters, types
from mcp.client.oauth import BrowserAuth
from mcp.client.sse import sse_client
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, TypeAdapter

Reference = TypeAdapter(types.PromptReference | types.ResourceTemplateReference)


def wire_form(model: BaseModel) -> dict:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def emit(**message) -> None:
    print(json.dumps(message, default=wire_form), flush=True)


def server_at(endpoint: dict):
    if "command" in endpoint:
        return StdioServerParameters(**endpoint)
    return sse_client(endpoint["url"]) if endpoint.get("type") == "sse" else endpoint["url"]


def auth_for(endpoint: dict) -> BrowserAuth | None:
    async def browse(url: str) -> None:
        emit(browse=url)

    if "oauth" not in endpoint:
        return None
    document = endpoint["oauth"].get("clientMetadataUrl")
    return BrowserAuth("Python host", open_url=browse, client_metadata_url=document)


class Driver:
    def __init__(self, settings: dict, stack: AsyncExitStack) -> None:
        self.stack = stack
        self.answers = settings["answers"]
        self.roots = settings.get("roots")
        self.meta = {}
        auth = auth_for(settings["endpoint"])
        self.account = auth and auth.for_server(settings["endpoint"]["url"])
        self.client = Client(
            server_at(settings["endpoint"]),
            auth=auth,
            mode="auto" if settings["negotiate"] else "legacy",
            read_timeout_seconds=60,
            elicitation_callback=self.answering("elicitation/create", types.ElicitResult),
            sampling_callback=self.answering("sampling/createMessage", types.CreateMessageResult),
            list_roots_callback=self.list_roots if self.roots else None,
            message_handler=self.report,
        )

    def answering(self, method: str, result_type: type[BaseModel]):
        async def answer(_context, params):
            emit(received={"method": method, "params": params})
            return result_type.model_validate(self.answers[method])

        return answer

    async def list_roots(self, _context) -> types.ListRootsResult:
        return types.ListRootsResult(roots=self.roots)

    async def report(self, message) -> None:
        if isinstance(message, Exception):
            print(repr(message), file=sys.stderr)
        else:
            emit(received=message)

    async def run(self, command: str, params):
        client = self.client
        modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS
        match command:
            case "revision":
                return client.protocol_version
            case "listTools":
                return await client.list_tools()
            case "callTool":
                meta = self.meta | params.get("_meta", {})
                return await client.call_tool(params["name"], params.get("arguments"), meta=meta or None)
            case "listPrompts":
                return await client.list_prompts()
            case "getPrompt":
                return await client.get_prompt(params["name"], params.get("arguments"))
            case "listResources":
                return await client.list_resources()
            case "listResourceTemplates":
                return await client.list_resource_templates()
            case "readResource":
                return await client.read_resource(params["uri"])
            case "complete":
                context = params.get("context", {}).get("arguments")
                return await client.complete(
                    Reference.validate_python(params["ref"]), params["argument"], context
                )
            case "subscribe" if modern:
                listen = client.listen(resource_subscriptions=[params], resources_list_changed=True)
                await self.stack.enter_async_context(listen)
            case "subscribe":
                await client.subscribe_resource(params)
            case "enableLogs" if modern:
                self.meta = {types.LOG_LEVEL_META_KEY: "debug"}
            case "enableLogs":
                await client.set_logging_level("debug")
            case "setRoots":
                self.roots = params
                await client.send_roots_list_changed()
            case "tokens":
                return await self.account.get_tokens()
            case "invalidateToken":
                tokens = await self.account.get_tokens()
                await self.account.set_tokens(tokens.model_copy(update={"access_token": "spoilt"}))
            case _:
                raise ValueError(f"unknown command {command}")
        return None


async def main() -> None:
    async with AsyncExitStack() as stack:
        driver = Driver(json.loads(sys.argv[1]), stack)
        await stack.enter_async_context(driver.client)
        while line := await asyncio.to_thread(sys.stdin.readline):
            request = json.loads(line)
            try:
                emit(result=await driver.run(request["command"], request.get("params")))
            except MCPError as failure:
                emit(error=failure.error)


if __name__ == "__main__":
    # Roots, sampling and logging are deprecated, and are tested on purpose.
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    asyncio.run(main())
