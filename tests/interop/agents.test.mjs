// Agent frameworks start the gateway with `--stdio`, list its tools once, and do not wait long for either.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { clientInfo } from "./clients/typescript.mjs";
import { gatewayEndpoint } from "./harness/gateway.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import * as peers from "./harness/peers.mjs";

const eightServers = (folder) => ({
  everything: peers.everything(),
  files: peers.filesystem(folder),
  memory: peers.memory(),
  browser: peers.playwright("--headless"),
  thinking: peers.sequentialThinking(),
  time: peers.time(),
  git: peers.git(),
  sqlite: peers.sqlite(join(folder, "test.db")),
});

/** The same server, too slow for one request of the OpenAI Agents SDK, as one is that has yet to be downloaded. */
const slowly = ({ command, args }) => ({
  command: "sh",
  args: ["-c", 'sleep 7; exec "$0" "$@"', command, ...args],
});

/** The names that the servers list to a client of their own. Like the frameworks, it declares no capability. */
async function listedDirectly(servers) {
  const namesOf = async ([server, entry]) => {
    const client = new Client(clientInfo);
    await client.connect(new StdioClientTransport({ ...entry, stderr: "ignore" }));
    const { tools } = await client.listTools().finally(() => client.close());
    assert.ok(tools.length > 0, server);
    return tools.map(({ name }) => `${server}__${name}`);
  };
  return (await Promise.all(Object.entries(servers).map(namesOf))).flat().sort();
}

async function use(framework, server) {
  const request = { framework, server, tool: "everything__echo", arguments: { message: "hello" } };
  const script = join(import.meta.dirname, "clients/agent_frameworks.py");
  const { stdout } = await promisify(execFile)(peers.agentsPython, [script, JSON.stringify(request)]);
  return JSON.parse(stdout);
}

test("eight real servers over stdio", async (t) => {
  const servers = eightServers(await temporaryFolder(t));
  const expected = { tools: await listedDirectly(servers), text: "Echo: hello" };
  const mcpServers = { ...servers, time: slowly(servers.time) };

  for (const framework of ["langchain", "openai-agents"]) {
    const gateway = await gatewayEndpoint(t, { mcpServers }, "stdio");
    for (const start of ["the first start", "a later start"]) {
      await t.test(`${framework} gets every tool on ${start}`, async () => {
        assert.deepEqual(await use(framework, gateway), expected);
      });
    }
  }
});
