// People reach /account in a real browser, by way of oidc-provider, on a phone.

import assert from "node:assert/strict";
import { test } from "node:test";
import { startBrowser } from "./harness/browser.mjs";
import { press, throughProvider } from "./harness/browser-sign-in.mjs";
import { trustedCertificate } from "./harness/certificates.mjs";
import { startForwarder } from "./harness/forwarder.mjs";
import { startGateway } from "./harness/gateway.mjs";
import { demo, issuer } from "./harness/peers.mjs";
import { startServer } from "./harness/server.mjs";

const email = "grace.brewster.murray.hopper@computing.example.com";
const people = { grace: { email, email_verified: true } };
const client = { client_id: "gateway", client_secret: "a secret: 100% +/=" };
const upstream = {
  name: "a-service-whose-name-is-far-too-long-for-the-width-of-any-phone",
  ...demo(),
  caller_secrets: { api_key: "From Settings > API" },
  // biome-ignore lint/suspicious/noTemplateCurlyInString: the gateway fills it in
  env: { API_KEY: "${caller.secrets.api_key}" },
};

const ways = [
  {
    way: "login.oidc",
    callback: "/oauth/callback",
    settings: (url) => ({ login: { oidc: { issuer: url, ...client, allow: { emails: [email] } } } }),
  },
  {
    way: "oauth.sign_in",
    callback: "/account/signed-in",
    settings: (url) => ({ oauth: { issuer: url, scopes: ["mcp"], sign_in: client } }),
  },
];

for (const { way, callback, settings } of ways) {
  test(`with ${way}, a link leads through the issuer to a page that takes a key`, async (t) => {
    const certificate = await trustedCertificate(t);
    const forwarder = await startForwarder(t);
    const publicUrl = `https://127.0.0.1:${forwarder.port}/gw`;
    const clients = [{ ...client, redirect_uris: [publicUrl + callback] }];
    const issuerUrl = await startServer(t, "issuer", issuer({ ...certificate, people, clients }));
    const config = {
      public_url: publicUrl,
      tls: { cert_file: certificate.certFile, key_file: certificate.keyFile },
      upstreams: [upstream],
      ...settings(issuerUrl),
    };
    forwarder.forwardTo(new URL(await startGateway(t, config, { SSL_CERT_FILE: certificate.caFile })).port);

    const browser = await startBrowser(t, certificate);
    const page = await browser.newPage(t, { viewport: { width: 320, height: 640 } });
    const assertFits = async () =>
      assert.equal(await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    await page.goto(`${publicUrl}/account/connect/${upstream.name}`);
    await assertFits();
    await throughProvider(page);
    await page.getByLabel("api_key").fill("the-key-of-grace");
    await page.keyboard.press("Enter");
    await page.getByRole("heading", { name: "is connected" }).waitFor();
    assert.doesNotMatch(await page.content(), /the-key-of-grace/);
    await assertFits();

    await page.getByRole("link", { name: "All your connections" }).click();
    await press(page, "Disconnect");
    await page.getByText("Not connected").waitFor();
    await assertFits();
    await press(page, "Sign out");
    await page.getByRole("button", { name: "Continue with" }).waitFor();
    assert.deepEqual(page.faults, []);
  });
}
