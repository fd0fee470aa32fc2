// The admin UI's Install and Terminal pages, in a real browser.

import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { signedIn } from "./harness/admin.mjs";
import { startBrowser } from "./harness/browser.mjs";
import { trustedCertificate } from "./harness/certificates.mjs";
import { eventually } from "./harness/eventually.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { busybox, time } from "./harness/peers.mjs";

async function openTerminal(t, browser, config, options) {
  const home = await temporaryFolder(t);
  const env = { SHELL: "/bin/bash", HOME: home };
  const { page, admin } = await signedIn(
    t,
    browser,
    { admin: { terminal: true }, ...config },
    { env, ...options },
  );
  await page.goto(`${admin}/terminal`);
  await page.getByText("Connected", { exact: true }).waitFor();
  const screen = page.getByRole("log", { name: "Terminal" });
  const enter = (line) => page.keyboard.type(`${line}\n`);
  const shows = (text) => screen.getByText(text).first().waitFor();
  await enter("PS1='$ '; cd; clear; echo ready$((1 + 1))");
  await shows("ready2");
  return { page, screen, home, enter, shows };
}

for (const prefix of ["", "/gateway"]) {
  test(`an install fails, is retried, and brings its upstream up at ${prefix}/admin`, async (t) => {
    const tools = await temporaryFolder(t);
    const commands = [
      "mkdir time; echo '<img src=x onerror=alert(1)>'",
      "until test -e answer; do sleep 0.1; done; grep yes answer",
      `ln -s '${time().command}' time/run`,
    ];
    const upstreams = [{ ...time(), name: "time", command: join(tools, "time/run"), install: { commands } }];
    const config = { tools_dir: tools, restart: { enabled: false }, upstreams };
    const { page, admin, mcp } = await signedIn(t, await startBrowser(t), config, { prefix });
    await page.goto(`${admin}/install`);
    const card = page.getByRole("region", { name: "time" });
    const press = (name) => card.getByRole("button", { name }).click();
    const becomes = (state) => card.getByRole("status").getByText(state, { exact: true }).waitFor();

    await press("Install");
    await card.getByRole("log").getByText("<img src=x onerror=alert(1)>", { exact: true }).waitFor();
    await press("Cancel");
    await becomes("Cancelled");
    await writeFile(join(tools, "answer"), "no");
    await press("Retry");
    await becomes("Failed");
    await writeFile(join(tools, "answer"), "yes");
    await press("Retry");
    await becomes("Installed");

    await eventually(async () => {
      const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/list" });
      const listed = await fetch(mcp, {
        method: "POST",
        headers: { "content-type": "application/json" },
        body,
      });
      assert.match(await listed.text(), /time__get_current_time/);
    });
    assert.deepEqual([await card.locator("img").count(), page.faults], [0, []]);
  });

  test(`the terminal works at ${prefix}/admin`, async (t) => {
    const pageOptions = { permissions: ["clipboard-read", "clipboard-write"] };
    const { page, screen, home, enter, shows } = await openTerminal(
      t,
      await startBrowser(t),
      {},
      { prefix, pageOptions },
    );

    await t.test("colours are painted, and markup is not", async () => {
      await enter(String.raw`printf '\e[38;2;1;2;3m<b>%s</b>\e[m\n' tinted`);
      const tinted = screen.getByText("<b>tinted</b>", { exact: true });
      assert.equal(await tinted.evaluate((span) => getComputedStyle(span).color), "rgb(1, 2, 3)");
    });

    await t.test("the shell follows the window's size", async () => {
      const before = await screen.locator("#rows > div").count();
      await page.setViewportSize({ width: 1000, height: 600 });
      await eventually(async () => assert.ok((await screen.locator("#rows > div").count()) < before));
      await enter("echo size $(stty size)");
      await shows(`size ${await screen.locator("#rows > div").count()} `);
    });

    await t.test("Ctrl-C interrupts, and what has scrolled away can be read", async () => {
      await enter("sh -c 'seq -f line-%g. 200; exec sleep 600'");
      await shows("line-200.");
      await page.keyboard.press("Control+c");
      await enter("echo status $?");
      await shows("status 130");
      assert.equal(await screen.getByText("line-1.").count(), 1);
    });

    await t.test("a paste waits for Enter, even if it tries to close its brackets", async () => {
      await page.evaluate(() =>
        navigator.clipboard.writeText(": \x1b[201~\necho é日本 >> pasted\necho end$((1 + 1))"),
      );
      await page.keyboard.press("Control+v");
      await shows("echo end");
      await assert.rejects(readFile(join(home, "pasted")));
      await enter("");
      await shows("end2");
      assert.equal(await readFile(join(home, "pasted"), "utf8"), "é日本\n");
    });

    await t.test("a full-screen editor edits a file and gives the screen back", async () => {
      await enter(`'${busybox}' vi note`);
      await shows("- note");
      await page.keyboard.type("iac");
      await page.keyboard.press("ArrowLeft");
      await page.keyboard.type("b");
      await shows("abc");
      await page.keyboard.press("Escape");
      await shows("- note [Modified]");
      await enter(":wq");
      await shows("end2");
      assert.equal(await readFile(join(home, "note"), "utf8"), "abc\n");
    });

    await t.test("after the shell has exited there can be another", async () => {
      await enter("exit");
      await page.getByRole("button", { name: "New shell" }).click();
      await page.getByText("Connected", { exact: true }).waitFor();
      await enter("echo again$((1 + 1))");
      await shows("again2");
    });
    assert.deepEqual(page.faults, []);
  });
}

test("the terminal works on a phone, and over TLS beside HTTP/2", async (t) => {
  const { certFile, keyFile } = await trustedCertificate(t);
  const config = { tls: { cert_file: certFile, key_file: keyFile } };
  const pageOptions = { viewport: { width: 390, height: 800 }, hasTouch: true, isMobile: true };
  const { page, enter, shows } = await openTerminal(t, await startBrowser(t, { certFile }), config, {
    pageOptions,
  });
  assert.equal(
    await page.evaluate(() => performance.getEntriesByType("navigation")[0].nextHopProtocol),
    "h2",
  );

  // A phone's keyboard composes a word, and may correct it at the end.
  const keyboard = await page.context().newCDPSession(page);
  await keyboard.send("Input.imeSetComposition", { text: "ehco", selectionStart: 4, selectionEnd: 4 });
  await shows("$ ehco");
  await keyboard.send("Input.insertText", { text: "echo" });
  await enter(" phone$((1 + 1))");
  await shows("phone2");

  await page.getByRole("button", { name: "Up", exact: true }).tap();
  await page.getByRole("button", { name: "Ctrl" }).tap();
  await page.keyboard.insertText("c");
  await shows("echo phone$((1 + 1))^C");
  assert.deepEqual([await page.evaluate(() => document.documentElement.scrollWidth), page.faults], [390, []]);
});
