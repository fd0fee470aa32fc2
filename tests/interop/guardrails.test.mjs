// Rules, people in the loop and pins, with server-filesystem, the official clients, a real browser and real replicas.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { parse } from "yaml";
import { sdks } from "./clients/index.mjs";
import * as plain from "./clients/plain.mjs";
import { follow, press, sees, signedIn } from "./harness/admin.mjs";
import { startBrowser } from "./harness/browser.mjs";
import { commandsFor } from "./harness/commands.mjs";
import { gatewayEndpoint, startGateway } from "./harness/gateway.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { everything, filesystem, memory, time } from "./harness/peers.mjs";
import { bearer, startReplicas, tokens } from "./harness/replicas.mjs";

const example = await readFile(join(import.meta.dirname, "../../config/examples/guardrails.yaml"), "utf8");
const refusalOf = (result) => result._meta?.["portico/refusal"] ?? {};

/** A folder that the server may use whole, with `support` inside it, and the example's rules for those two. */
async function site(t) {
  const root = await temporaryFolder(t);
  const own = join(root, "support");
  await Promise.all([own, `${own}-private`].map((folder) => mkdir(folder)));
  await writeFile(join(root, "secret.txt"), "a secret");
  await writeFile(join(own, "notes.txt"), "some notes");
  const { rules } = parse(example.replaceAll("/srv/files", root));
  const clients = [
    { name: "support", token: tokens.ada },
    { name: "leads", token: tokens.bob },
  ];
  return { root, own, config: { clients, rules, upstreams: [{ name: "files", ...filesystem(root) }] } };
}

for (const sdk of Object.values(sdks)) {
  test(`${sdk.name} is held to one folder, and writes only after a yes`, async (t) => {
    const { root, own, config } = await site(t);
    // The Python driver sends no token, so it is the gateway's only caller, and the rules are for everyone.
    const forAll = {
      upstreams: config.upstreams,
      rules: config.rules.map(({ clients: _, approvers: __, ...rule }) => rule),
    };
    const endpoint = sdk.name.startsWith("Python")
      ? await gatewayEndpoint(t, forAll, "http")
      : { url: await startGateway(t, config), headers: bearer() };
    const [agreeing, declining] = await Promise.all(
      ["accept", "decline"].map((action) => sdk.connect(t, endpoint, { elicited: { action } })),
    );
    await agreeing.listTools();
    const call = (client, tool, args) => client.callTool({ name: `files__${tool}`, arguments: args });

    const notes = await call(agreeing, "read_text_file", { path: join(own, "notes.txt") });
    assert.equal(notes.content[0].text, "some notes");
    for (const [tool, args] of [
      ["read_text_file", { path: join(root, "secret.txt") }],
      ["read_text_file", { path: `${own}/../secret.txt` }],
      ["read_text_file", { path: "secret.txt" }],
      ["list_directory", { path: `${own}-private` }],
      ["list_directory", { path: `${own}/.. ` }],
      ["read_multiple_files", { paths: [join(own, "notes.txt"), join(root, "secret.txt")] }],
      ["move_file", { source: join(root, "secret.txt"), destination: join(own, "moved.txt") }],
      ["write_file", { path: join(root, "planted.txt"), content: "no" }],
    ]) {
      assert.equal(refusalOf(await call(agreeing, tool, args)).reason, "rule", JSON.stringify(args));
    }
    assert.deepEqual(agreeing.received("elicitation/create"), []);

    const write = { path: join(own, "reply.txt"), content: "Dear customer" };
    assert.equal(refusalOf(await call(declining, "write_file", write)).reason, "rule");
    assert.equal(existsSync(write.path), false);
    assert.notEqual((await call(agreeing, "write_file", write)).isError, true);
    assert.equal(await readFile(write.path, "utf8"), write.content);
    const [{ message }, ...more] = agreeing.received("elicitation/create");
    assert.match(message, /files\/write_file.*"content": "Dear customer"/s);
    assert.deepEqual(more, []);
  });
}

test("without elicitation, a call is confirmed at /account, and approved there or in the admin UI", async (t) => {
  const { root, own, config } = await site(t);
  const browser = await startBrowser(t);
  const { page: admin, mcp } = await signedIn(t, browser, config);
  const call = async (token, tool, args) => {
    const response = await plain.post(mcp, plain.toolCall(`files__${tool}`, args), bearer(token));
    return (await plain.messages(response).last()).result;
  };
  async function open(link, token) {
    const page = await browser.newPage(t, { viewport: { width: 360, height: 640 } });
    await page.goto(link);
    await page.getByLabel("Token").fill(token);
    await press(page, "Sign in with token");
    await page.locator("#arguments").waitFor();
    assert.equal(await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    return page;
  }
  const secret = await call(tokens.bob, "read_text_file", { path: join(root, "secret.txt") });
  assert.equal(secret.content[0].text, "a secret");

  const write = {
    path: join(own, "reply.txt"),
    content: `<img src=x onerror=alert(1)> ${"long".repeat(200)}`,
  };
  const ada = await open(refusalOf(await call(tokens.ada, "write_file", write)).url, tokens.ada);
  assert.deepEqual(JSON.parse(await ada.locator("#arguments").textContent()), write);
  assert.equal(existsSync(write.path), false);
  await press(ada, "Confirm");
  await sees(ada, "Go back to your app");
  await call(tokens.ada, "write_file", write);
  assert.equal(await readFile(write.path, "utf8"), write.content);

  const move = { source: write.path, destination: join(own, "sent.txt") };
  const bob = await open(refusalOf(await call(tokens.ada, "move_file", move)).url, tokens.bob);
  await press(bob, "Approve");
  await sees(bob, "Approved.");
  await call(tokens.ada, "move_file", move);
  assert.equal(existsSync(move.destination), true);

  const back = { source: move.destination, destination: move.source };
  for (const [button, isMoved] of [
    ["Decline", false],
    ["Approve", true],
  ]) {
    assert.equal(refusalOf(await call(tokens.ada, "move_file", back)).reason, "needs_approval");
    await follow(admin, "Approvals");
    await follow(admin, "files/move_file");
    assert.deepEqual(JSON.parse(await admin.locator("#arguments").textContent()), back);
    await press(admin, button);
    await sees(admin, `${button}d.`);
    await call(tokens.ada, "move_file", back);
    assert.equal(existsSync(back.destination), isMoved);
  }
  assert.deepEqual([ada.faults, bob.faults, admin.faults], [[], [], []]);
});

test("the admin reads what a lock file lacks, and accepts it", async (t) => {
  const config = { pins: "enforce", upstreams: [{ name: "time", ...time() }] };
  const { page, mcp } = await signedIn(t, await startBrowser(t), config);
  const client = await sdks.typeScriptV1.connect(t, { url: mcp });
  assert.deepEqual((await client.listTools()).tools, []);
  await follow(page, "Pins");
  await sees(page.locator("ins"), '"name": "get_current_time"');
  await press(page, "Accept 2 changes");
  await sees(page, "Nothing has changed");
  assert.equal((await client.listTools()).tools.length, 2);
  assert.deepEqual(page.faults, []);
});

test("real servers list the same at each start, and from a lock file what they would without", async (t) => {
  const folder = await temporaryFolder(t);
  const servers = { everything: everything(), files: filesystem(folder), memory: memory(), time: time() };
  const upstreams = Object.entries(servers).map(([name, server]) => ({ name, ...server }));
  const { run, env } = await commandsFor(folder, { pins: "enforce", upstreams });
  for (const flag of ["--accept", "--check"]) {
    const { status, stdout, stderr } = await run("pins", flag);
    assert.equal(status, 0, stdout + stderr);
  }
  const listed = async (variables) => {
    const endpoint = {
      command: process.env.PORTICO_BIN,
      args: ["serve", "--stdio"],
      env: { ...env, ...variables },
    };
    const client = await sdks.typeScriptV1.connect(t, endpoint);
    // server-everything adds some tools a moment after it starts.
    const tools = (await client.listTools()).tools.filter(({ name }) => !name.startsWith("everything"));
    return [tools, await client.listPrompts()];
  };
  assert.deepEqual(await listed(), await listed({ PORTICO_PINS: "off" }));
});

test("replicas that race on one approval run the call once", async (t) => {
  const folder = await temporaryFolder(t);
  const rules = [{ name: "edits", tools: ["files/edit_file"], action: "approve", approvers: ["bob"] }];
  const site = await startReplicas(t, () => ({
    rules,
    upstreams: [{ name: "files", ...filesystem(folder) }],
  }));
  const { run } = await commandsFor(await temporaryFolder(t), site.config, site.env);
  const path = join(folder, "count.txt");
  await writeFile(path, "end");
  const edit = { path, edits: [{ oldText: "end", newText: "I end" }] };
  const call = async (replica) => (await plain.call(replica, "files__edit_file", edit)).result;

  for (let round = 1; round <= 5; round++) {
    const { request } = refusalOf(await call(site.replicas[round % 3]));
    assert.equal((await run("approvals", request, "--approve")).status, 0);
    const results = await Promise.all([...site.replicas, ...site.replicas, ...site.replicas].map(call));
    const refusals = results.map(refusalOf).filter(({ reason }) => reason === "needs_approval");
    assert.equal(refusals.length, results.length - 1);
    assert.equal(new Set(refusals.map(({ request }) => request)).size, 1);
    assert.equal(await readFile(path, "utf8"), `${"I ".repeat(round)}end`);
  }

  await site.store.stop();
  await site.seeStore(0);
  assert.match((await call(site.replicas[0])).content[0].text, /cannot reach its state/);
});
