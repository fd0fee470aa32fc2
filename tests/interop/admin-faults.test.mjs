// The admin UI's scripts when answers come late, out of order or not at all.

import assert from "node:assert/strict";
import { test } from "node:test";
import { follow, press, sees, signedIn } from "./harness/admin.mjs";
import { startBrowser } from "./harness/browser.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { demo } from "./harness/peers.mjs";

/** Lets the next request for `url` reach the gateway, and keeps its answer from the page until `release`. */
async function delayAnswer(page, url) {
  const answered = Promise.withResolvers();
  const released = Promise.withResolvers();
  async function hold(route) {
    const response = await route.fetch();
    answered.resolve();
    await released.promise;
    await route.fulfill({ response });
  }
  await page.route(url, hold, { times: 1 });
  return { answered: answered.promise, release: released.resolve };
}

test("the admin UI", async (t) => {
  const upstreams = [
    { name: "demo", ...demo() },
    { name: "doomed", ...demo() },
    // The name is also the id of an element of every page.
    { name: "toasts", ...demo(), install: { commands: ["true"] } },
  ];
  const config = { tools_dir: await temporaryFolder(t), upstreams };
  const { page, admin } = await signedIn(t, await startBrowser(t), config);

  await t.test("shows the result of the latest call, although an earlier one ends later", async () => {
    await page.goto(`${admin}/tools/demo?tool=echo`);
    const first = await delayAnswer(page, "**/call");
    await page.locator("[name='arg.text']").fill("earlier");
    await press(page, "Run");
    await first.answered;
    await page.getByText("Write the arguments as JSON").click();
    await page.getByLabel("Arguments as JSON").fill('{"text": "later"}');
    await press(page, "Send this JSON");
    await sees(page.locator("#result"), "later");
    first.release();
    await page.locator("button[aria-busy]").waitFor({ state: "detached" });
    assert.equal(await page.locator("#result pre").first().textContent(), "later");
  });

  await t.test("goes to the list after a deletion, although a refresh has found it out first", async () => {
    await page.goto(`${admin}/upstreams/doomed`);
    const deletion = await delayAnswer(page, "**/delete");
    await press(page, "Delete");
    await press(page.getByRole("dialog"), "Delete");
    await sees(page, "There is no upstream named doomed.");
    deletion.release();
    await sees(page, "doomed is deleted.");
    assert.equal(page.url(), `${admin}/upstreams`);
  });

  await t.test("gives up on a refresh that hangs, says so, and goes on", async (t) => {
    const tab = await page.context().newPage();
    t.after(() => tab.close());
    await tab.goto(admin);
    // This saves the test from waiting half a minute.
    await tab.evaluate(() => {
      const { timeout } = AbortSignal;
      AbortSignal.timeout = (time) => timeout.call(AbortSignal, time / 30);
    });
    await tab.route(admin, () => {}, { times: 1 });
    await sees(tab, "The gateway is not answering.");
    await tab.locator("#stale").waitFor({ state: "hidden" });
  });

  await t.test("follows installs again after a proxy's error, until the login ends", async () => {
    await page.route("**/install/events", (route) => route.fulfill({ status: 502 }), { times: 1 });
    await page.goto(`${admin}/upstreams/toasts`);
    await follow(page, "1 command");
    await sees(page, "The gateway is not answering.");
    await page.locator("#stale").waitFor({ state: "hidden" });
    await page.waitForLoadState();
    const card = page.locator(":target");
    await press(card, "Install");
    await sees(card, "The install succeeded");
    assert.equal(await page.locator("#toasts").count(), 1);

    const tab = await page.context().newPage();
    await tab.goto(admin);
    await press(tab, "Log out");
    await page.getByRole("button", { name: "Log in" }).waitFor();
  });
  assert.deepEqual(page.faults, []);
});
