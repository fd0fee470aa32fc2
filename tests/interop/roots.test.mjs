// Roots decide what server-filesystem may touch, so they must reach it in stdio mode and not over HTTP.

import assert from "node:assert/strict";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { MODERN, sdks } from "./clients/index.mjs";
import { eventually } from "./harness/eventually.mjs";
import { gatewayEndpoint } from "./harness/gateway.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { everything, filesystem } from "./harness/peers.mjs";

const rootsAt = (folder) => [{ uri: pathToFileURL(folder).href }];

async function assertConfinedTo(client, folder) {
  const { content } = await client.callTool({ name: "files__list_allowed_directories", arguments: {} });
  assert.equal(content[0].text, `Allowed directories:\n${folder}`);
}

for (const sdk of Object.values(sdks)) {
  test(`${sdk.name} in stdio mode`, async (t) => {
    const mcpServers = { files: filesystem(await temporaryFolder(t)) };
    const project = await temporaryFolder(t);
    const endpoint = await gatewayEndpoint(t, { mcpServers }, "stdio");
    const client = await sdk.connect(t, endpoint, { roots: rootsAt(project) });
    // As hosts do. The server asks for roots as it starts, which is then before any call.
    await client.listTools();

    if (sdk.revision === MODERN) {
      // It can be asked only during a call, so that call must wait until the server has applied the answer.
      await t.test("gives server-filesystem its roots before its first call runs", async () => {
        await assertConfinedTo(client, project);
      });
    } else {
      await t.test("gives server-filesystem its roots", async () => {
        await eventually(() => assertConfinedTo(client, project));
      });

      // Only this era has a way to announce a change.
      await t.test("moves server-filesystem when its roots change", async () => {
        const next = await temporaryFolder(t);
        await client.setRoots(rootsAt(next));
        await eventually(() => assertConfinedTo(client, next));
      });
    }
  });
}

test("new roots arrive although a call that was running when the server asked ends first", async (t) => {
  const endpoint = await gatewayEndpoint(t, { mcpServers: { everything: everything() } }, "stdio");
  const client = await sdks.typeScriptV1.connect(t, endpoint, { roots: [{ uri: "file:///old" }] });
  const call = (tool, rest) => client.callTool({ name: `everything__${tool}`, arguments: {}, ...rest });
  const knownRoots = async () => (await call("get-roots-list")).content[0].text;
  assert.match(await knownRoots(), /file:\/\/\/old/);

  const unrelated = call("trigger-long-running-operation", {
    arguments: { duration: 1, steps: 10 },
    _meta: { progressToken: 1 },
  });
  await eventually(() => assert.ok(client.received("notifications/progress").length > 0));
  await client.setRoots(unrelated.then(() => [{ uri: "file:///new" }]));
  await unrelated;
  await eventually(async () => assert.match(await knownRoots(), /file:\/\/\/new/));
});

test("over HTTP, servers are not offered a client's roots", async (t) => {
  const configured = await temporaryFolder(t);
  const mcpServers = { everything: everything(), files: filesystem(configured) };
  const endpoint = await gatewayEndpoint(t, { mcpServers }, "http");
  const client = await sdks.typeScriptV1.connect(t, endpoint, { roots: rootsAt(await temporaryFolder(t)) });

  // server-everything lists each of these tools only if it was offered the capability.
  const tools = (await client.listTools()).tools.map(({ name }) => name);
  assert.ok(tools.includes("everything__trigger-sampling-request"));
  assert.ok(!tools.includes("everything__get-roots-list"));
  await assertConfinedTo(client, configured);
});
