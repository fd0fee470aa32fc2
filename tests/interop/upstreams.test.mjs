// Real servers on the other upstream transports, and in the modern era.

import assert from "node:assert/strict";
import { test } from "node:test";
import { usesEverything } from "./behaviours/everything.mjs";
import { sdks } from "./clients/index.mjs";
import { eventually } from "./harness/eventually.mjs";
import { gatewayEndpoint, startGateway } from "./harness/gateway.mjs";
import { everything, fixture } from "./harness/peers.mjs";
import { bearer, tokens } from "./harness/replicas.mjs";
import { startServer } from "./harness/server.mjs";

const remotes = [
  { transport: "Streamable HTTP", mode: "streamableHttp", path: "/mcp" },
  { transport: "HTTP+SSE", mode: "sse", path: "/sse" },
];

function startEverything(t, mode) {
  const { command, args } = everything(mode);
  const preload = ["--import", import.meta.resolve("./servers/loopback.mjs")];
  return startServer(t, "everything", { command, args: [...preload, ...args] });
}

for (const { transport, mode, path } of remotes) {
  test(`a second caller has all of server-everything on ${transport}, and nothing of the first's`, async (t) => {
    const upstreams = [{ name: "everything", url: (await startEverything(t, mode)) + path }];
    const clients = Object.entries(tokens).map(([name, token]) => ({ name, token }));
    const url = await startGateway(t, { clients, upstreams });
    const ada = await sdks.typeScriptV2Modern.connect(t, { url, headers: bearer(tokens.ada) });
    const bob = await sdks.typeScriptV1.connect(t, { url, headers: bearer(tokens.bob) });
    const file = { name: "diary.gz", data: "data:text/plain,dear" };
    await ada.callTool({ name: "everything__gzip-file-as-resource", arguments: file });
    const diary = { uri: "demo://resource/session/diary.gz" };
    assert.equal((await ada.readResource(diary)).contents[0].uri, diary.uri);
    await assert.rejects(bob.readResource(diary), /not found/i);
    await usesEverything(t, bob);
  });

  for (const sdk of [sdks.typeScriptV1, sdks.typeScriptV2Modern]) {
    test(`${sdk.name} with server-everything on ${transport}`, async (t) => {
      const origin = await startEverything(t, mode);
      // With no `type`, the gateway has to find out the transport.
      const mcpServers = { everything: { url: origin + path } };
      await usesEverything(t, await sdk.connect(t, await gatewayEndpoint(t, { mcpServers }, "http")));
    });
  }
}

// The fixture's `input_required` tools work in the modern era alone, so they show which era it was given.
async function usesModernFixture(t, client) {
  const call = async (tool) =>
    (await client.callTool({ name: `py__${tool}`, arguments: {} })).content[0].text;

  await t.test("answers an elicitation", async () => {
    assert.equal(await call("test_input_required_result_elicitation"), "Hello, Ada!");
  });

  await t.test("answers a sampling request", async () => {
    assert.equal(await call("test_input_required_result_sampling"), "Model said: Paris");
  });

  await t.test("answers a request for roots", async () => {
    assert.equal(await call("test_input_required_result_list_roots"), "Client exposed 1 root(s).");
  });

  await t.test("answers three questions at once", async () => {
    assert.equal(await call("test_input_required_result_multiple_inputs"), "All inputs received.");
  });

  await t.test("carries the server's state from round to round", async () => {
    assert.match(await call("test_input_required_result_multi_round"), /^Ada likes /);
  });

  await t.test("hears log messages once it asks for them", async () => {
    const logged = () => client.received("notifications/message").map(({ data }) => data);
    await client.enableLogs();
    await call("test_logging_tool");
    await eventually(() => assert.deepEqual(logged(), ["test_logging_tool ran"]));
  });
}

const roots = [{ uri: "file:///project" }];

for (const sdk of [sdks.typeScriptV2Modern, sdks.pythonModern]) {
  test(`${sdk.name} in stdio mode with the Python SDK's server as a child`, async (t) => {
    const endpoint = await gatewayEndpoint(t, { mcpServers: { py: fixture("stdio") } }, "stdio");
    await usesModernFixture(t, await sdk.connect(t, endpoint, { roots }));
  });
}

for (const sdk of [sdks.typeScriptV1, sdks.pythonLegacy]) {
  test(`${sdk.name} with the Python SDK's server as a child held to the modern era`, async (t) => {
    const settings = { protocol: "modern", client_capabilities: ["elicitation", "sampling", "roots"] };
    const upstreams = [{ name: "py", ...fixture("stdio"), ...settings }];
    await usesModernFixture(
      t,
      await sdk.connect(t, await gatewayEndpoint(t, { upstreams }, "http"), { roots }),
    );
  });
}
