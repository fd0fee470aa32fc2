// A client sees through the gateway what it sees on a direct connection, but for the prefix on names.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { LEGACY, sdks } from "./clients/index.mjs";
import { gatewayEndpoint, transports } from "./harness/gateway.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { everything, filesystem, time } from "./harness/peers.mjs";

/** Calls whose results do not depend on the clock, failing ones included. */
const calls = (folder) => [
  ["everything", "get-sum", { a: 0.1, b: 1e21 }],
  ["everything", "get-sum", { a: "one" }],
  ["everything", "get-tiny-image", {}],
  ["everything", "get-annotated-message", { messageType: "error", includeImage: true }],
  ["everything", "get-resource-links", { count: 2 }],
  ["everything", "get-structured-content", { location: "Chicago" }],
  ["everything", "trigger-elicitation-request", {}],
  ["everything", "trigger-sampling-request", { prompt: "Capital of France?" }],
  ["files", "list_directory", { path: folder }],
  ["files", "read_text_file", { path: join(folder, "notes.txt") }],
  ["files", "read_text_file", { path: join(folder, "missing.txt") }],
  ["time", "convert_time", { source_timezone: "UTC", time: "noon", target_timezone: "UTC" }],
];

/** Each modern result names its sender, which is rightly not the same on both routes. */
function payload({ _meta, ...result }) {
  const { "io.modelcontextprotocol/serverInfo": _sender, ...meta } = _meta ?? {};
  return { ...result, _meta: meta };
}

/** No tool requires a task of a client, since the gateway can run it. A tool that has none need not say so. */
function withOptionalTask({ execution, ...tool }, revision) {
  const takesTask = revision === LEGACY && ["optional", "required"].includes(execution?.taskSupport);
  return takesTask ? { ...tool, execution: { taskSupport: "optional" } } : tool;
}

const prefixed = (server) => (entry) => ({ ...entry, name: `${server}__${entry.name}` });

for (const sdk of Object.values(sdks)) {
  test(sdk.name, async (t) => {
    const folder = await temporaryFolder(t);
    await writeFile(join(folder, "notes.txt"), "zürich\r\n\u2028\0");
    const mcpServers = { everything: everything(), files: filesystem(folder), time: time() };

    const direct = {};
    const tools = [];
    for (const [server, entry] of Object.entries(mcpServers)) {
      direct[server] = await sdk.connect(t, entry);
      const own = (await direct[server].listTools()).tools;
      tools.push(...own.map((tool) => withOptionalTask(tool, sdk.revision)).map(prefixed(server)));
    }

    for (const [type, transport] of Object.entries(transports)) {
      await t.test(`over ${transport}`, async (t) => {
        const client = await sdk.connect(t, await gatewayEndpoint(t, { mcpServers }, type));

        // These come first because a call waits for its server to start, and a list may not.
        await t.test("gets the same tool results", async () => {
          for (const [server, name, args] of calls(folder)) {
            const request = { name, arguments: args };
            const relayed = await client.callTool(prefixed(server)(request));
            assert.deepEqual(payload(relayed), payload(await direct[server].callTool(request)));
          }
        });

        await t.test("gets the same tool definitions", async () => {
          assert.deepEqual((await client.listTools()).tools, tools);
        });

        await t.test("gets the same prompts", async () => {
          const { prompts } = await direct.everything.listPrompts();
          assert.deepEqual((await client.listPrompts()).prompts, prompts.map(prefixed("everything")));
        });

        await t.test("gets the same resources, contents and templates", async () => {
          const { resources } = await direct.everything.listResources();
          assert.deepEqual((await client.listResources()).resources, resources);
          for (const { uri } of resources) {
            const { contents } = await direct.everything.readResource({ uri });
            assert.deepEqual((await client.readResource({ uri })).contents, contents);
          }
          const { resourceTemplates } = await direct.everything.listResourceTemplates();
          assert.deepEqual((await client.listResourceTemplates()).resourceTemplates, resourceTemplates);
        });
      });
    }
  });
}
