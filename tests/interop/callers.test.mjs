// Two callers on default settings, at real servers that were written for one.

import assert from "node:assert/strict";
import { readdir } from "node:fs/promises";
import { createServer } from "node:http";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { sdks } from "./clients/index.mjs";
import { playwrightServer } from "./harness/browser.mjs";
import { eventually } from "./harness/eventually.mjs";
import { gatewayStarter } from "./harness/gateway.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { everything, memory } from "./harness/peers.mjs";
import { listen } from "./harness/ports.mjs";
import { bearer, startReplicas, tokens } from "./harness/replicas.mjs";

/** How often a caller asks for its own state. Round robin takes so many calls in a row to every replica. */
const READS = 3;

/** The three servers, and the empty folder in which they start. */
async function realServers(t) {
  const cwd = await temporaryFolder(t);
  const upstreams = [
    { name: "browser", ...(await playwrightServer(t)), cwd },
    { name: "everything", ...everything() },
    // biome-ignore lint/suspicious/noTemplateCurlyInString: this is the gateway's variable.
    { name: "memory", ...memory(), env: { MEMORY_FILE_PATH: "${caller.dir}/memory.jsonl" } },
  ];
  return { upstreams, cwd };
}

/** Connects each caller with a client of another era. */
async function connectCallers(t, url) {
  return {
    ada: await sdks.typeScriptV1.connect(t, { url, headers: bearer(tokens.ada) }),
    bob: await sdks.typeScriptV2Modern.connect(t, { url, headers: bearer(tokens.bob) }),
  };
}

async function call(client, name, args = {}) {
  const result = await client.callTool({ name, arguments: args });
  assert.ok(!result.isError, JSON.stringify(result));
  return result;
}

// Each kind of state has `store(client, word)`, and `read(client)`, which gives the words that the client finds.

/** Cookies and storage, on a page that this test serves. */
async function browserState(t) {
  const site = createServer((_, response) => response.setHeader("content-type", "text/html").end("<p>Hello"));
  const url = `http://127.0.0.1:${await listen(t, site)}/`;
  async function evaluate(client, script) {
    await call(client, "browser__browser_navigate", { url });
    const { content } = await call(client, "browser__browser_evaluate", { function: `() => { ${script} }` });
    return /### Result\n(.*)/.exec(content[0].text)[1];
  }
  return {
    store: (client, word) =>
      evaluate(client, `document.cookie = "${word}=1; max-age=3600"; localStorage.${word} = 1; return 1;`),
    async read(client) {
      const script = `return document.cookie.replaceAll("=1", "") + "|" + Object.keys(localStorage).join("; ");`;
      const [cookies, storage] = JSON.parse(await evaluate(client, script)).split("|");
      assert.equal(cookies, storage);
      return cookies.split("; ").filter(Boolean);
    },
  };
}

const resourceUri = (word) => `demo://resource/session/${word}.gz`;

/** Resources that a tool of server-everything creates. */
const resources = {
  store: (client, word) =>
    call(client, "everything__gzip-file-as-resource", {
      name: `${word}.gz`,
      data: `data:text/plain,${word}`,
    }),
  async read(client) {
    const words = [];
    for (const word of Object.keys(tokens)) {
      const found = await client.readResource({ uri: resourceUri(word) }).catch((error) => {
        assert.match(error.message, /not found|unknown/i);
      });
      if (found) words.push(gunzipSync(Buffer.from(found.contents[0].blob, "base64")).toString());
    }
    const listed = (await client.listResources()).resources.map(({ uri }) => uri);
    const unreadable = Object.keys(tokens).filter((word) => !words.includes(word));
    for (const word of unreadable) assert.ok(!listed.includes(resourceUri(word)), `${word} is listed`);
    return words;
  },
};

const knowledgeGraph = {
  store: (client, name) =>
    call(client, "memory__create_entities", { entities: [{ name, entityType: "person", observations: [] }] }),
  read: async (client) =>
    (await call(client, "memory__read_graph")).structuredContent.entities.map(({ name }) => name),
};

async function assertKeptApart({ ada, bob }, state) {
  await state.store(ada, "ada");
  assert.deepEqual(await state.read(ada), ["ada"]);
  assert.deepEqual(await state.read(bob), []);
  await state.store(bob, "bob");
  for (const [name, client] of Object.entries({ ada, bob })) {
    for (let read = 0; read < READS; read++) assert.deepEqual(await state.read(client), [name]);
  }
}

async function testEachServer(t, callers, cwd) {
  await t.test("@playwright/mcp keeps their cookies, storage and snapshots apart", async (t) => {
    await assertKeptApart(callers, await browserState(t));
    assert.deepEqual(await readdir(cwd), []);
  });
  await t.test("server-everything keeps their resources apart", () => assertKeptApart(callers, resources));
  await t.test("server-memory keeps their graphs apart", () => assertKeptApart(callers, knowledgeGraph));
}

test("two callers at one gateway", async (t) => {
  const { upstreams, cwd } = await realServers(t);
  const clients = Object.entries(tokens).map(([name, token]) => ({ name, token }));
  const start = await gatewayStarter(t, { clients, upstreams }, { HOME: await temporaryFolder(t) });
  const gateway = await start();
  await testEachServer(t, await connectCallers(t, gateway.address), cwd);

  await t.test("server-memory has each one's graph after a restart", async (t) => {
    assert.equal(await gateway.stop(), 0);
    const callers = await connectCallers(t, (await start()).address);
    for (const [name, client] of Object.entries(callers)) {
      assert.deepEqual(await knowledgeGraph.read(client), [name]);
    }
  });
});

test("two callers at three replicas behind round robin", async (t) => {
  const { upstreams, cwd } = await realServers(t);
  const { publicUrl, replicas } = await startReplicas(t, () => ({ upstreams }));
  await testEachServer(t, await connectCallers(t, `${publicUrl}/mcp`), cwd);

  await t.test("every replica took calls of each caller", async () => {
    for (const replica of replicas) {
      await eventually(async () => {
        const callers = new Set((await replica.journal()).map(({ caller }) => caller));
        assert.ok(callers.has("ada") && callers.has("bob"));
      });
    }
  });
});
