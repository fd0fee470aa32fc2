// Whether what the admin UI shows is whole, current, and what a person asked for.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { sdks } from "./clients/index.mjs";
import { press, sees, signedIn, signedInWithFile } from "./harness/admin.mjs";
import { startBrowser } from "./harness/browser.mjs";
import { startHosts, withPassword } from "./harness/browser-sign-in.mjs";
import { trustedCertificate } from "./harness/certificates.mjs";
import { eventually } from "./harness/eventually.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { startListingServer } from "./harness/listing-server.mjs";
import { ada } from "./harness/password.mjs";
import { demo } from "./harness/peers.mjs";

const PHONE = { viewport: { width: 360, height: 740 } };

const call = (time, caller, tool) => ({
  time,
  upstream: "demo",
  method: "tools/call",
  tool,
  caller,
  ok: true,
});

/** A gateway whose journal begins with these lines, and a page that shows its Activity. */
async function activityOf(t, lines, pageOptions) {
  const journal = join(await temporaryFolder(t), "calls.jsonl");
  await writeFile(journal, lines.map((line) => `${JSON.stringify(line)}\n`).join(""));
  const upstreams = [{ name: "demo", ...demo(), tools: { rename: { echo: "say" } } }];
  const config = { log_file: journal, upstreams };
  const { page, admin } = await signedIn(t, await startBrowser(t), config, { pageOptions });
  await page.goto(`${admin}/activity`);
  return page;
}

/** Waits until Activity's rows are of these tools and events. */
const showsOnly = (page, expected) =>
  eventually(async () => assert.deepEqual(await page.locator("#rows td > code").allTextContents(), expected));

test("Activity's filters find the rows that a person means", async (t) => {
  const time = "2020-01-31T09:00:00Z";
  const page = await activityOf(t, [
    call(time, "user:alice@example.com", "echo"),
    call(time, "ci", "add"),
    { time, event: "signed_in", subject: "user:alice@example.com" },
    { time, event: "upstream_lost", upstream: "demo" },
  ]);
  for (const [label, text, expected] of [
    ["Tool", "say", ["echo"]],
    ["Tool", "demo__add", ["add"]],
    ["Caller", "Alice", ["signed_in", "echo"]],
  ]) {
    await page.getByLabel(label).fill(text);
    await showsOnly(page, expected);
    await page.getByLabel(label).fill("");
  }
});

test("a time in Since is in the zone of the rows", async (t) => {
  const lines = [call("2020-01-31T14:30:00Z", "ci", "before"), call("2020-01-31T15:30:00Z", "ci", "after")];
  const page = await activityOf(t, lines, { timezoneId: "Asia/Tokyo" });
  await page.getByLabel("Caller").fill("ci");
  await showsOnly(page, ["after", "before"]);
  for (const [since, expected] of [
    ["2020-02-01 00:00:00", ["after"]],
    ["2020-01-31 23:00", ["after", "before"]],
    ["2020-02-01", ["after"]],
    ["2020-01-31T14:00:00Z", ["after", "before"]],
    [await page.locator("#rows time").first().textContent(), ["after"]],
    ["0:00", []],
  ]) {
    await page.getByLabel("Since").fill(since);
    await showsOnly(page, expected);
    assert.ok(await page.locator("#problem").isHidden(), since);
  }
  await page.getByLabel("Since").fill("2020-02-31");
  await sees(page, "Since: expected");
});

test("Activity says when it has more rows than it shows", async (t) => {
  const lines = Array.from({ length: 201 }, (_, at) =>
    call("2020-01-31T09:00:00Z", at ? "many" : "one", "add"),
  );
  const page = await activityOf(t, lines);
  const note = page.getByText("Only the latest 200 lines");
  await sees(page, "Only the latest 200 lines");
  await page.getByLabel("Caller").fill("many");
  await note.waitFor({ state: "hidden" });
  assert.equal(await page.locator("#rows tr").count(), 200);
});

test("Activity names the caller on a phone", async (t) => {
  const page = await activityOf(t, [call("2020-01-31T09:00:00Z", "user:alice", "add")], PHONE);
  await sees(page.getByRole("row", { name: "add" }), "user:alice");
});

test("a result says when it has more blocks than are shown", async (t) => {
  const content = Array.from({ length: 150 }, (_, number) => ({ type: "text", text: `block ${number}` }));
  const url = await startListingServer(t, [{ name: "many", inputSchema: { type: "object" } }], { content });
  const { page, admin } = await signedIn(t, await startBrowser(t), { upstreams: [{ name: "up", url }] });
  await page.goto(`${admin}/tools/up?tool=many`);
  await press(page, "Run");
  await sees(page, "Only the first 100 of its 150 blocks");
  assert.match(await page.locator("#result details pre").textContent(), /block 149/);
});

test("Tools weighs the list that clients get in lazy mode", async (t) => {
  const heavy = { name: "heavy", description: "x".repeat(40_000), inputSchema: { type: "object" } };
  const config = {
    catalog_mode: "lazy",
    upstreams: [{ name: "up", url: await startListingServer(t, [heavy]) }],
  };
  const { page, admin, mcp } = await signedIn(t, await startBrowser(t), config);
  const { tools } = await (await sdks.typeScriptV1.connect(t, { url: mcp })).listTools();
  const tokens = Math.ceil(Buffer.byteLength(tools.map((tool) => JSON.stringify(tool)).join("")) / 4);
  await page.goto(`${admin}/tools`);
  const summary = await page.locator("#summary").textContent();
  assert.ok(
    summary.includes(`${tools.length} tools, whose definitions come to about ${tokens} tokens`),
    summary,
  );
});

test("Connect shows each new grant, and a phone tells them apart", async (t) => {
  const { certFile, keyFile, caFile } = await trustedCertificate(t);
  const browser = await startBrowser(t, { certFile });
  const config = {
    tls: { cert_file: certFile, key_file: keyFile },
    login: { users: [ada()] },
    upstreams: [{ name: "demo", ...demo() }],
  };
  const { page, admin, mcp } = await signedIn(t, browser, config, { prefix: "/gw", pageOptions: PHONE });
  await page.goto(`${admin}/connect`);
  await sees(page, "Nobody has signed in yet.");

  const host = await startHosts(t, browser, caFile);
  for (const _ of [1, 2]) await sdks.typeScriptV1.signIn(t, mcp, host(t, withPassword));
  const rows = page.locator("#grants tbody tr");
  await rows.nth(1).waitFor();
  const [one, other] = await rows.allInnerTexts();
  assert.match(one, /user:ada[\s\S]*Granted .*\d\d:\d\d/);
  assert.notEqual(one, other);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
});

test("a test of node with a mistyped script says which file is missing", async (t) => {
  const { page, admin } = await signedIn(t, await startBrowser(t), {});
  await page.goto(`${admin}/upstreams/-/new`);
  await page.getByLabel("Name", { exact: true }).fill("typo");
  await page.getByLabel("Program").fill(process.execPath);
  await page.getByLabel("Arguments").fill("/no/such/sever.js");
  await press(page, "Test");
  const verdict = await page.locator("#trial .notice").textContent();
  assert.match(verdict, /Cannot find module '\/no\/such\/sever\.js'/);
  assert.doesNotMatch(verdict, /\| at /);
});

test("the name of a JSON entry is shown, and outlives an edit", async (t) => {
  const text = JSON.stringify({
    mcpServers: { demo: { name: "My Demo", description: "Echoes", ...demo() } },
  });
  const { page, admin, read } = await signedInWithFile(t, await startBrowser(t), "mcp.json", text);
  for (const path of ["", "/upstreams", "/upstreams/demo"]) {
    await page.goto(admin + path);
    assert.match(await page.locator("main").innerText(), /My Demo: Echoes/, path);
  }
  await page.goto(`${admin}/upstreams/demo/edit`);
  await page.getByLabel("Description").fill("Repeats");
  await press(page, "Save");
  await sees(page, "My Demo: Repeats");
  assert.equal(await read(), text.replace("Echoes", "Repeats"));
});

test("Install says when it has dropped lines of output", async (t) => {
  const upstreams = [{ name: "demo", ...demo(), install: { commands: ["seq 3000"] } }];
  const config = { tools_dir: await temporaryFolder(t), upstreams };
  const { page, admin } = await signedIn(t, await startBrowser(t), config);
  await page.goto(`${admin}/install`);
  assert.ok(await page.getByText("Only the last").isHidden());
  await press(page, "Install");
  await sees(page, "Only the last 2,000 lines are kept.");
});
