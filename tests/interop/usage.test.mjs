// The daily totals across replicas, and on the admin UI's Usage page.

import assert from "node:assert/strict";
import { test } from "node:test";
import * as plain from "./clients/plain.mjs";
import { follow, sees, signedIn } from "./harness/admin.mjs";
import { startBrowser } from "./harness/browser.mjs";
import { commandsFor } from "./harness/commands.mjs";
import { eventually } from "./harness/eventually.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { demo } from "./harness/peers.mjs";
import { bearer, startReplicas, tokens } from "./harness/replicas.mjs";

const upstreams = [{ name: "demo", ...demo(), instance: "shared" }];

async function echo(root, token) {
  const response = await plain.post(`${root}/demo/tools/echo`, { text: "hello" }, bearer(token));
  assert.equal(response.status, 200, await response.text());
}

test("replicas add up to one total, which a store that hangs neither loses nor doubles", async (t) => {
  const settings = () => ({ upstreams, usage_save_interval: "100ms" });
  const { replicas, store, seeStore, config, env } = await startReplicas(t, settings);
  // The command runs where there is no journal.
  const { run } = await commandsFor(await temporaryFolder(t), config, env);
  async function callsByCaller() {
    const { stdout, stderr } = await run("logs", "--stats", "--by", "caller", "--json");
    assert.match(stderr, /Used the daily totals/);
    return Object.fromEntries(JSON.parse(stdout).rows.map(({ caller, calls }) => [caller, calls]));
  }

  for (const { url } of replicas) await echo(url, tokens.ada);
  await eventually(async () => assert.deepEqual(await callsByCaller(), { ada: 3 }));

  store.freeze();
  for (const { url } of replicas) await echo(url, tokens.bob);
  for (const { url } of replicas) {
    const scrape = async () => (await fetch(`${url}/metrics`, { headers: bearer() })).text();
    await eventually(async () => assert.match(await scrape(), /^portico_usage_save_errors_total [1-9]/m));
  }
  store.thaw();
  await seeStore(1);
  for (const { url } of replicas) await echo(url, tokens.bob);
  await Promise.all(replicas.map((it) => it.stop("SIGTERM")));
  assert.deepEqual(await callsByCaller(), { ada: 3, bob: 6 });
});

test("the Usage page shows who used what, up to the latest call", async (t) => {
  const clients = Object.entries(tokens).map(([name, token]) => ({ name, token }));
  const config = { upstreams, clients, usage_save_interval: "1h" };
  const { page, admin } = await signedIn(t, await startBrowser(t), config, { prefix: "/gateway" });
  await follow(page, "Usage");
  await sees(page, "No calls in this period");

  const root = admin.replace(/\/admin$/, "");
  for (const token of [tokens.ada, tokens.bob, tokens.bob]) await echo(root, token);
  await plain.call({ url: root }, "made-up", {});
  await follow(page, "7 days");
  await page.getByRole("img", { name: /^Calls over the last 7 days: peak \d in a day/ }).waitFor();
  async function rows(name) {
    const all = await page.getByRole("table", { name }).locator("tbody tr").allInnerTexts();
    return all.map((row) => row.trim().replaceAll(/\s+/g, " ").replace(/%.*/, "%"));
  }
  assert.deepEqual(await rows("Callers"), ["ada 2 50.0%", "bob 2 0.0%"]);
  assert.deepEqual(await rows("Upstreams"), ["demo 3 0.0%", "(unrouted) 1 100.0%"]);
  assert.deepEqual(await rows("Tools"), ["echo demo 3 0.0%", "– (unrouted) 1 100.0%"]);
  assert.deepEqual(page.faults, []);

  for (const days of ["0", "401", "many"]) {
    assert.equal((await page.goto(`${admin}/usage?days=${days}`)).ok(), false);
    await sees(page, "Choose from 1 to 400 days.");
  }
});
