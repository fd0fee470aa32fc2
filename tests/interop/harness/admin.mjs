// A gateway with its web UI on, and a browser page that has logged in to it.

import { startForwarder } from "./forwarder.mjs";
import { startGateway } from "./gateway.mjs";
import { PASSWORD } from "./password.mjs";

export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
export const follow = (within, name) => within.getByRole("link", { name, exact: true }).first().click();
export const sees = (within, text) => within.getByText(text).filter({ visible: true }).first().waitFor();

/** Logs `page` in to the UI at `url`. */
export async function logIn(page, url) {
  await page.goto(url);
  await page.getByLabel("Name").fill("admin");
  await page.getByLabel("Password").fill(PASSWORD);
  await press(page, "Log in");
  await page.waitForURL(url);
}

/**
 * Starts a gateway with `config`, below the path `prefix` if there is one, and logs a new page of `browser` in.
 * Returns the page, the URL of the UI and that of `/mcp`.
 */
export async function signedIn(t, browser, config, { prefix = "", env, pageOptions } = {}) {
  const front = await startForwarder(t);
  const root = `${config.tls ? "https" : "http"}://127.0.0.1:${front.port}${prefix}`;
  const admin = { enabled: true, password: PASSWORD, ...config.admin };
  const url = await startGateway(t, { ...(prefix && { public_url: root }), ...config, admin }, env);
  front.forwardTo(Number(new URL(url).port));

  const page = await browser.newPage(t, pageOptions);
  await logIn(page, `${root}/admin`);
  return { page, admin: `${root}/admin`, mcp: `${root}/mcp` };
}
