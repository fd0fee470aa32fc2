// A client that knows only the gateway's address gets a token from a real issuer and uses it, over HTTPS.

import assert from "node:assert/strict";
import { test } from "node:test";
import { sdks } from "./clients/index.mjs";
import { oauthProvider } from "./clients/oauth-provider.mjs";
import { assertEchoes } from "./harness/echo.mjs";
import { journalLine } from "./harness/journal.mjs";
import { everything, time } from "./harness/peers.mjs";
import { startProtectedGateway } from "./harness/protected-gateway.mjs";

const people = {
  ada: { groups: ["sre", "chess"] },
  bob: { realm_access: { roles: ["staff"] } },
  eve: { groups: ["chess"] },
};

const config = {
  upstreams: [
    { name: "everything", ...everything() },
    { name: "time", ...time() },
  ],
  clients: [
    { name: "engineers", claims: { groups: ["eng", "sre"] } },
    { name: "staff", claims: { "realm_access.roles": "staff" }, allow: ["everything/echo"] },
  ],
};

const isForbidden = (error) => (error.status ?? error.code) === 403;

for (const sdk of [sdks.typeScriptV1, sdks.typeScriptV2Legacy, sdks.typeScriptV2Modern]) {
  test(`${sdk.name} with OAuth`, async (t) => {
    const { publicUrl, issuerUrl, journal } = await startProtectedGateway(t, people, config);
    const connect = (t, path, authProvider) => sdk.connect(t, { url: publicUrl + path, authProvider });

    await t.test("finds the issuer, registers, signs in with PKCE and calls a tool", async (t) => {
      const ada = oauthProvider("ada");
      const client = await connect(t, "/mcp", ada);
      assert.equal(client.revision, sdk.revision);
      await assertEchoes(client);

      const { origin, searchParams: asked } = ada.saved.authorizationUrl;
      assert.equal(origin, issuerUrl);
      assert.equal(asked.get("client_id"), ada.saved.registration.client_id);
      assert.equal(asked.get("code_challenge_method"), "S256");
      assert.equal(asked.get("resource"), `${publicUrl}/mcp`);
      assert.ok(asked.get("scope").split(" ").includes("mcp"));
    });

    await t.test("gets a token at one upstream's endpoint that opens no other", async (t) => {
      const ada = oauthProvider("ada");
      await assertEchoes(await connect(t, "/mcp/everything", ada), "echo");

      const headers = { authorization: `Bearer ${ada.saved.tokens.access_token}` };
      for (const path of ["/mcp", "/mcp/time", "/metrics"]) {
        assert.equal((await fetch(publicUrl + path, { headers })).status, 401, path);
      }
      const { detail } = await journalLine(journal, ({ event }) => event === "auth_failed");
      assert.equal(detail, `the token's audience is ${publicUrl}/mcp/everything; expected ${publicUrl}/mcp`);
    });

    await t.test("sees and calls only what the person's claims allow", async (t) => {
      const client = await connect(t, "/mcp", oauthProvider("bob"));
      const tools = (await client.listTools()).tools.map(({ name }) => name);
      assert.deepEqual(tools, ["everything__echo"]);
      await assertEchoes(client);

      const refusal = (name) =>
        client.callTool({ name, arguments: { timezone: "UTC" } }).then(
          () => assert.fail(`${name} was called`),
          ({ code, message }) => ({ code, message: message.replace(name, "NAME") }),
        );
      assert.deepEqual(await refusal("time__get_current_time"), await refusal("time__no_such_tool"));
    });

    await t.test("is forbidden if the person's claims match no entry", async (t) => {
      const eve = oauthProvider("eve");
      await assert.rejects(connect(t, "/mcp", eve), isForbidden);
      assert.ok(eve.saved.tokens.access_token);
    });

    await t.test("has its calls journalled under the person's name", async (t) => {
      const client = await connect(t, "/mcp", oauthProvider("ada"));
      await client.callTool({ name: "everything__get-sum", arguments: { a: 1, b: 2 } });
      const line = await journalLine(journal, ({ tool }) => tool === "get-sum");
      assert.partialDeepStrictEqual(line, { caller: "oauth:ada", client: "portico-interop/1", ok: true });
    });
  });
}
