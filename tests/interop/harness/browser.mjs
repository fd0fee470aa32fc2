// Headless Chromium, which can reach nothing but this machine.

import { createHash, X509Certificate } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { chromium } from "playwright-core";
import { defer, temporaryFolder } from "./lifetime.mjs";
import { playwright } from "./peers.mjs";

const WAIT_TIMEOUT_MS = 60_000;

// Playwright adds the flags against background networking, updates and sync.
const flags = [
  "--disable-gpu",
  "--disable-quic",
  "--no-proxy-server",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
];

/** The flag that has Chromium accept one server key, and check every other certificate as usual. */
async function trusting(certFile) {
  const key = new X509Certificate(await readFile(certFile)).publicKey.export({ type: "spki", format: "der" });
  return `--ignore-certificate-errors-spki-list=${createHash("sha256").update(key).digest("base64")}`;
}

/** Runs a browser until the test ends. For HTTPS, give it the `certFile` from certificates.mjs. */
export async function startBrowser(t, { certFile } = {}) {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM_BIN,
    args: certFile ? [...flags, await trusting(certFile)] : flags,
  });
  defer(t, () => browser.close());

  return {
    /**
     * Opens a page with cookies of its own, until the test ends. `options` are those of Playwright's
     * `newContext`. `page.faults` gathers uncaught errors, and what a content security policy has refused.
     */
    async newPage(t, options) {
      const context = await browser.newContext(options);
      defer(t, () => context.close());
      context.setDefaultTimeout(WAIT_TIMEOUT_MS);

      const page = Object.assign(await context.newPage(), { faults: [] });
      page.on("pageerror", (error) => page.faults.push(error.message));
      page.on("console", (message) => {
        if (message.text().includes("Content Security Policy")) page.faults.push(message.text());
      });
      return page;
    },
  };
}

/** The `mcpServers` entry of `@playwright/mcp` with this browser. It chooses its own profile and output folder. */
export async function playwrightServer(t) {
  const file = join(await temporaryFolder(t), "playwright.json");
  // Chromium's own sandbox refuses to run as root.
  const launchOptions = { executablePath: process.env.CHROMIUM_BIN, args: flags, chromiumSandbox: false };
  await writeFile(file, JSON.stringify({ browser: { browserName: "chromium", launchOptions } }));
  return playwright("--headless", "--config", file);
}
