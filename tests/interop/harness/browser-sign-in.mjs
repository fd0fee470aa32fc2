// What a person does in a browser, starting at the gateway's sign-in page.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { PASSWORD } from "./password.mjs";
import { listen } from "./ports.mjs";

export const press = (page, name) => page.getByRole("button", { name }).click();

export async function withPassword(page, password = PASSWORD, name = "ada") {
  await page.getByLabel("Name").fill(name);
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
}

export async function throughProvider(page, login = "grace") {
  await press(page, "Continue with 127.0.0.1");
  await atIssuer(page, login);
}

/** Signs in and consents on the pages of servers/issuer.mjs. */
export async function atIssuer(page, login) {
  await page.locator("[name=login]").fill(login);
  await page.locator("[name=password]").fill("any");
  await press(page, "Sign-in");
  await press(page, "Continue");
}

/** Opens `url` in a new page and does `act` there. Returns the parameters with which the client is called back. */
async function visit(t, browser, url, act) {
  const page = await browser.newPage(t);
  await page.goto(String(url));
  // Only clients have this path, and are reached over plain HTTP.
  const [callback] = await Promise.all([page.waitForResponse(/^http:\/\/[^/]+\/callback\?/), act(page)]);
  assert.deepEqual(page.faults, []);
  await page.close();
  return new URL(callback.url()).searchParams;
}

/**
 * Serves a page for `browser` to come back to. Returns `host(t, act, settings)`, which makes the last
 * argument of a client's `signIn`: an app whose person does `act` once. One that asks again has lost its grant.
 */
export async function startHosts(t, browser, caFile) {
  const app = createServer((_request, response) => response.end("Back at the app"));
  const redirectUrl = `http://127.0.0.1:${await listen(t, app)}/callback`;

  return (t, act, settings) => {
    let visits = 0;
    async function browse(url) {
      assert.equal(++visits, 1, "the person was asked to sign in again");
      return visit(t, browser, url, act);
    }
    return { browse, redirectUrl, caFile, ...settings };
  };
}
