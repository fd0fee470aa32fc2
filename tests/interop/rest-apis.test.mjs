// Upstreams that are REST APIs: published documents, a real Gitea, a FastAPI application, and the official clients.

import assert from "node:assert/strict";
import { glob } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { sdks } from "./clients/index.mjs";
import { commandsFor } from "./harness/commands.mjs";
import { startGateway } from "./harness/gateway.mjs";
import { startGitea } from "./harness/gitea.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { apiDocuments, shop } from "./harness/peers.mjs";
import { listen } from "./harness/ports.mjs";
import { startServer } from "./harness/server.mjs";

/** Stands in for the servers that the documents name, so that nothing leaves this machine. */
async function standIn(t) {
  const server = createServer((_, response) => response.end());
  return `http://127.0.0.1:${await listen(t, server)}`;
}

async function connect(t, upstream) {
  const client = await sdks.typeScriptV1.connect(t, {
    url: await startGateway(t, { upstreams: [upstream] }),
  });
  await client.listTools();
  const call = (name, args) => client.callTool({ name: `${upstream.name}__${name}`, arguments: args });
  async function json(name, args) {
    const { content, isError } = await call(name, args);
    assert.notEqual(isError, true, content[0].text);
    return JSON.parse(content[0].text);
  }
  return { call, json };
}

test("every example document loads, and none of its tools needs repair", async (t) => {
  const files = await Array.fromAsync(glob(join(apiDocuments, "examples/[23].*/**/*.{json,yaml}")));
  assert.ok(files.length > 100);
  const url = await standIn(t);
  const upstreams = files.map((openapi, number) => ({ name: `api${number}`, openapi, url }));
  const { run } = await commandsFor(await temporaryFolder(t), { upstreams });
  const { status, stdout } = await run("doctor", "--json");
  const { warnings, ...report } = JSON.parse(stdout);
  assert.equal(status, 0, JSON.stringify(report.upstreams.filter(({ ok }) => !ok)));
  const flaws = warnings.filter(({ check }) => ["tool_withheld", "entry_repaired"].includes(check));
  assert.deepEqual(flaws, []);
});

test("the official clients accept the tools of GitHub's document", async (t) => {
  const upstream = {
    name: "github",
    openapi: join(apiDocuments, "api.github.com.json"),
    url: await standIn(t),
  };
  const url = await startGateway(t, { upstreams: [upstream] });
  for (const sdk of Object.values(sdks)) {
    const { tools } = await (await sdk.connect(t, { url })).listTools();
    assert.equal(tools.length, 1234, sdk.name);
  }
});

test("Gitea is used from its own document", async (t) => {
  const { port, authorization } = await startGitea(t);
  const openapi = `http://127.0.0.1:${port}/swagger.v1.json`;
  const { call, json } = await connect(t, { name: "forge", openapi, headers: { authorization } });
  const repository = { owner: "bot", repo: "app" };

  assert.equal((await json("createCurrentUserRepo", { name: "app", auto_init: true })).full_name, "bot/app");
  const file = { ...repository, filepath: "docs/a b.txt" };
  await json("repoCreateFile", { ...file, content: btoa("Hello") });
  assert.equal((await call("repoGetRawFile", file)).content[0].text, "Hello");
  const { number } = await json("issueCreateIssue", { ...repository, title: "Über & out" });
  const [found] = await json("issueListIssues", { ...repository, state: "open", limit: 1 });
  assert.equal(found.title, "Über & out");
  const attachment = { text: "Some notes", filename: "notes.txt" };
  assert.equal(
    (await json("issueCreateIssueAttachment", { ...repository, index: number, attachment })).size,
    10,
  );

  assert.equal((await call("repoDelete", repository)).content[0].text, "HTTP 204 No Content");
  const gone = await call("repoGet", repository);
  assert.match(gone.content[0].text, /^HTTP 404 Not Found\n/);
  assert.equal(gone.isError, true);
});

test("a FastAPI application gets each value in its place", async (t) => {
  const url = await startServer(t, "shop", shop());
  const { call, json } = await connect(t, { name: "shop", openapi: `${url}/openapi.json` });

  const query = { name: "tea? é#1", colour: ["a&b=c", "d e"], limit: 3 };
  const found = await json("find_item", { ...query, "x-region": "north", basket: "b1" });
  assert.deepEqual(found, { ...query, region: "north", basket: "b1" });
  assert.match((await call("find_item", { name: "absent" })).content[0].text, /404.*no such item/s);
  const tree = { name: "drinks", children: [{ name: "tea", children: [] }] };
  assert.deepEqual(await json("add_category", tree), tree);
  const review = { text: "Good & hot = 100%", stars: 5 };
  assert.deepEqual(await json("add_review", review), review);
  const picture = { base64: "iVBORw0KGgo=", media_type: "image/png" };
  const { content } = await call("mirror_picture", { picture, caption: "/tea" });
  assert.deepEqual(content[0], { type: "image", data: picture.base64, mimeType: "image/png" });
  assert.equal(content[1].text, "Location: /tea");
});
