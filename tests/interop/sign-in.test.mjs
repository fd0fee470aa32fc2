// Clients that know only the gateway's address sign in to it through a real browser, over HTTPS.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { createServer } from "node:https";
import { test } from "node:test";
import { promisify } from "node:util";
import { sdks } from "./clients/index.mjs";
import { press, throughProvider, withPassword } from "./harness/browser-sign-in.mjs";
import { assertEchoes } from "./harness/echo.mjs";
import { journalLine } from "./harness/journal.mjs";
import { startLoginGateway } from "./harness/login-gateway.mjs";
import { listen } from "./harness/ports.mjs";

const ways = [
  { way: "with a password", act: withPassword, caller: "user:ada" },
  { way: "through oidc-provider", act: throughProvider, caller: "oidc:grace@example.com/grace" },
];

/** The TypeScript clients register with one of these each. */
const authMethods = ["client_secret_post", "client_secret_basic", "none"];

async function assertRefreshes(client) {
  const before = await client.tokens();
  await client.invalidateToken();
  await assertEchoes(client);
  const after = await client.tokens();
  assert.notEqual(after.access_token, before.access_token);
  assert.notEqual(after.refresh_token, before.refresh_token);
}

for (const { way, act, caller } of ways) {
  test(`signing in ${way}`, async (t) => {
    const gateway = await startLoginGateway(t);
    const clients = new Map();
    const each = async (behaviour, check) => {
      for (const sdk of Object.values(sdks))
        await t.test(`${sdk.name} ${behaviour}`, () => check(clients.get(sdk), sdk));
    };

    await each("signs in, and calls the tool that the person's claims allow", async (_, sdk) => {
      const settings = { authMethod: authMethods[clients.size] };
      const client = await sdk.signIn(t, `${gateway.publicUrl}/mcp`, gateway.host(t, act, settings));
      clients.set(sdk, client);
      assert.equal(client.revision, sdk.revision);
      assert.deepEqual(
        (await client.listTools()).tools.map(({ name }) => name),
        ["everything__echo"],
      );
      await assertEchoes(client);
      assert.equal((await journalLine(gateway.journal, ({ tool }) => tool === "echo")).caller, caller);
    });
    await each("refreshes a token that is refused", assertRefreshes);

    for (const [signal, ending] of [
      ["SIGTERM", 0],
      ["SIGKILL", "SIGKILL"],
    ]) {
      assert.equal(await gateway.restart(signal), ending);
      await each(`keeps both its tokens over a restart by ${signal}`, async (client) => {
        const { access_token } = await client.tokens();
        await assertEchoes(client);
        assert.equal((await client.tokens()).access_token, access_token);
        await assertRefreshes(client);
      });
    }
  });
}

test("signing in below a path prefix", async (t) => {
  const gateway = await startLoginGateway(t, "/tools");
  const url = `${gateway.publicUrl}/mcp`;
  const signIn = (t, act) => sdks.typeScriptV2Modern.signIn(t, url, gateway.host(t, act));

  const tls = { cert: await readFile(gateway.certFile), key: await readFile(gateway.keyFile) };
  const publisher = createServer(tls, (_request, response) => {
    // The port of a loopback redirect URI is the client's to choose.
    const document = { client_id: clientMetadataUrl, client_name: "<b>Published</b>", redirect_uris };
    response.setHeader("content-type", "application/json").end(JSON.stringify(document));
  });
  const clientMetadataUrl = `https://127.0.0.1:${await listen(t, publisher)}/client.json`;
  const redirect_uris = ["http://127.0.0.1/callback", "http://127.0.0.1/cimd/callback"];

  for (const sdk of [sdks.typeScriptV1, sdks.typeScriptV2Modern, sdks.pythonModern]) {
    await t.test(`${sdk.name} is known by its metadata document`, async (t) => {
      async function act(page) {
        assert.match(await page.getByRole("main").innerText(), /“<b>Published<\/b>”/);
        await withPassword(page);
      }
      await assertRefreshes(await sdk.signIn(t, url, gateway.host(t, act, { clientMetadataUrl })));
    });
  }

  await t.test("a person who mistypes the password tries again", async (t) => {
    const client = await signIn(t, async (page) => {
      await withPassword(page, "a wrong one");
      await page.getByRole("alert").waitFor();
      await withPassword(page);
    });
    await assertEchoes(client);
  });

  await t.test("the client hears of a person who denies it", async (t) => {
    await assert.rejects(
      signIn(t, (page) => press(page, "Deny")),
      { code: "access_denied" },
    );
  });

  await t.test("an address that the provider has not verified is turned away", async (t) => {
    async function act(page) {
      await throughProvider(page, "mallory");
      await page.getByRole("link").click();
    }
    await assert.rejects(signIn(t, act), { code: "access_denied" });
  });

  await t.test(
    "doctor --url faults only the address, and lists the tools with a person's token",
    async (t) => {
      const { access_token } = await (await signIn(t, throughProvider)).tokens();
      const args = ["doctor", "--url", url, "--token-env", "TOKEN", "--json"];
      const env = { TOKEN: access_token, SSL_CERT_FILE: gateway.caFile };
      const { code, stdout } = await promisify(execFile)(process.env.PORTICO_BIN, args, { env }).catch(
        (error) => error,
      );
      const { steps } = JSON.parse(stdout);
      assert.equal(code, 1);
      assert.deepEqual(
        steps.filter(({ status }) => status === "fail").map(({ check }) => check),
        ["address"],
      );
      assert.deepEqual(
        steps.filter(({ check }) => check.startsWith("tools")).map(({ detail }) => detail),
        ["1 tool at 2025-11-25", "1 tool at 2026-07-28"],
      );
    },
  );
});
