// People connect their own accounts in a browser, and official clients call as each of them.

import assert from "node:assert/strict";
import { hash } from "node:crypto";
import { join } from "node:path";
import { test } from "node:test";
import { sdks } from "./clients/index.mjs";
import { oauthProvider } from "./clients/oauth-provider.mjs";
import { startBrowser } from "./harness/browser.mjs";
import { atIssuer, press, startHosts, throughProvider, withPassword } from "./harness/browser-sign-in.mjs";
import { eventually } from "./harness/eventually.mjs";
import { startProvider } from "./harness/login-gateway.mjs";
import { ada as adaUser } from "./harness/password.mjs";
import { everything } from "./harness/peers.mjs";
import { startProtectedGateway } from "./harness/protected-gateway.mjs";
import { startServerAndIssuer } from "./harness/protected-server.mjs";
import { startReplicas } from "./harness/replicas.mjs";

const REDACTED = "[SECRET_REDACTED_BY_PORTICO]";
const URL_ELICITATION_REQUIRED = -32042;

/** server-everything, with each person's own key. */
const keyed = {
  name: "keyed",
  command: everything().command,
  args: ["--import", join(import.meta.dirname, "servers/key-digest.mjs"), ...everything().args],
  caller_secrets: { api_key: "Your key" },
  env: { API_KEY: `\${caller.secrets.api_key}`, CALLER: `\${caller.name}` },
};

const call = (client, name) => client.callTool({ name, arguments: {} });
const toolNames = async (client) => (await client.listTools()).tools.map((tool) => tool.name);
const card = (page, upstream) => page.locator(`#upstream-${upstream}`);
const shows = (page, upstream, state) =>
  card(page, upstream).locator(".badge").getByText(state, { exact: true }).waitFor();

async function storeKey(page, key) {
  await page.getByLabel("api_key").fill(key);
  await press(card(page, "keyed"), "Save");
  await shows(page, "keyed", "Connected");
  assert.ok(!(await page.content()).includes(key), "the page shows the key");
}

/** Presses Connect or Reconnect, and returns the URL at the issuer to which that leads. */
async function beginConnecting(page) {
  // Cookies do not go by port, so the two issuers would take each other's session for their own.
  await page.context().clearCookies({ name: /^_session/ });
  const [request] = await Promise.all([
    page.waitForRequest(/\/auth\?/),
    press(card(page, "notes"), /^(Connect|Reconnect)$/),
  ]);
  await page.locator("[name=login]").waitFor();
  return request.url();
}

async function connectNotes(page, account) {
  await beginConnecting(page);
  await atIssuer(page, account);
  await shows(page, "notes", "Connected");
}

/** The URL elicitation with which a legacy client's call is refused. */
async function refusalOf(client, tool) {
  const error = await call(client, tool).then(
    (result) => assert.fail(`the call was answered: ${JSON.stringify(result)}`),
    (error) => error,
  );
  assert.equal(error.code, URL_ELICITATION_REQUIRED, error.message);
  return error.data.elicitations[0];
}

async function assertHasKey(client, { caller, key }) {
  const env = JSON.parse((await call(client, "keyed__get-env")).content[0].text);
  assert.deepEqual([env.CALLER, env.API_KEY_DIGEST, env.API_KEY], [caller, hash("sha256", key), REDACTED]);
}

/** Returns the id of the token that the call went out with. */
async function assertHasAccount(client, { account }) {
  const { sub, token, jti } = (await call(client, "notes__whoami")).structuredContent;
  assert.deepEqual([sub, token], [account, REDACTED]);
  return jti;
}

test("two people at three replicas behind nginx", async (t) => {
  let notes;
  const deployment = await startReplicas(t, async (certificate) => {
    notes = await startServerAndIssuer(t, certificate);
    return {
      login: { users: [adaUser()], oidc: await startProvider(t, certificate, certificate.publicUrl) },
      upstreams: [{ name: "notes", url: notes.url, oauth: { per_caller: true } }, keyed],
    };
  });
  const { publicUrl, replicas, caFile } = deployment;
  const browser = await startBrowser(t, deployment);
  const host = await startHosts(t, browser, caFile);
  const refreshes = async () => (await fetch(`${notes.issuerUrl}/admin/refreshes`)).json();

  const newPerson = async (name, caller, signIn) => ({
    caller,
    signIn,
    account: `${name}-at-notes`,
    key: `key-of-${name}-0123456789`,
    page: await browser.newPage(t),
    clients: [],
  });
  const ada = await newPerson("ada", "user:ada", withPassword);
  const grace = await newPerson("grace", "oidc:grace@example.com/grace", throughProvider);

  /** `atStep` is what the person does if the sign-in offers to connect their accounts. */
  async function addClient(person, sdk, atStep) {
    const act = async (page) => {
      await person.signIn(page);
      await atStep?.(page);
    };
    const client = await sdk.signIn(t, `${publicUrl}/mcp`, host(t, act));
    assert.equal(client.revision, sdk.revision);
    person.clients.push(client);
    return client;
  }

  const servedBy = async (replica, { caller }, upstream) =>
    (await replica.journal()).filter((it) => it.ok && it.caller === caller && it.upstream === upstream)
      .length;

  /**
   * Has each client of these people call both upstreams, all at once, until every replica has served each person.
   * Returns the one token that each person's calls went out with.
   */
  async function callAsEach(...people) {
    const cases = replicas.flatMap((replica) =>
      people.flatMap((person) => ["notes", "keyed"].map((upstream) => [replica, person, upstream])),
    );
    const counts = () => Promise.all(cases.map((it) => servedBy(...it)));
    const before = await counts();
    const tokens = people.map(() => new Set());
    for (let round = 0; (await counts()).some((count, index) => count === before[index]); round++) {
      assert.ok(round < 30, "a replica has served none of a person's calls");
      const calls = people.flatMap((person, index) =>
        person.clients.map(async (client) => {
          tokens[index].add(await assertHasAccount(client, person));
          await assertHasKey(client, person);
        }),
      );
      await Promise.all(calls);
    }
    for (const own of tokens) assert.equal(own.size, 1);
    return tokens.map(([only]) => only);
  }

  await t.test("ada connects both upstreams as she signs in, and is not asked again", async () => {
    await addClient(ada, sdks.typeScriptV1, async (page) => {
      await connectNotes(page, ada.account);
      await storeKey(page, ada.key);
      await press(page, "Continue");
    });
    await addClient(ada, sdks.typeScriptV2Modern);
    await addClient(ada, sdks.pythonLegacy);
    for (const client of ada.clients) assert.ok((await toolNames(client)).includes("notes__whoami"));
    await callAsEach(ada);
  });

  const skip = (page) => press(page, "Skip for now");
  const legacy = await addClient(grace, sdks.typeScriptV1, skip);
  const modern = await addClient(grace, sdks.typeScriptV2Modern, skip);
  const assertGraceHasNothing = () =>
    Promise.all(["keyed__get-env", "notes__connect"].map((tool) => refusalOf(legacy, tool)));

  await t.test("grace skips that step, and gets nothing of ada's", async () => {
    const names = await toolNames(legacy);
    assert.ok(names.includes("keyed__get-env"));
    assert.deepEqual(
      names.filter((name) => name.startsWith("notes")),
      ["notes__connect"],
    );
    for (const _ of replicas) await assertGraceHasNothing();
  });

  await t.test("grace's links connect nothing when ada opens them", async () => {
    const [forKey, forNotes] = await assertGraceHasNothing();
    await ada.page.goto(forKey.url);
    await ada.signIn(ada.page);
    await ada.page.getByText("This link was made for someone else").waitFor();
    assert.equal((await ada.page.goto(forNotes.url)).status(), 403);
    assert.doesNotMatch(await ada.page.content(), /grace|name="action"/);

    // Nor does the issuer's own page, to which grace was sent.
    await grace.page.goto(forNotes.url);
    await grace.signIn(grace.page);
    await shows(grace.page, "notes", "Not connected");
    await ada.page.goto(await beginConnecting(grace.page));
    await atIssuer(ada.page, "another-account");
    await ada.page.getByText("That did not work").waitFor();

    await assertGraceHasNothing();
    await callAsEach(ada);
  });

  await t.test("a legacy client is sent to a URL, and told when the key is stored", async () => {
    const { url, elicitationId } = await refusalOf(legacy, "keyed__get-env");
    await grace.page.goto(url);
    await storeKey(grace.page, grace.key);
    const completed = () =>
      legacy.received("notifications/elicitation/complete").map((it) => it.elicitationId);
    await eventually(() => assert.ok(completed().includes(elicitationId)));
    await assertHasKey(legacy, grace);
  });

  await t.test(
    "a modern client is sent to a URL, and its call goes on once grace has connected",
    async () => {
      const follow = async () => {
        const { mode, url } = await eventually(
          () => modern.received("elicitation/create")[0] ?? assert.fail(),
        );
        assert.equal(mode, "url");
        await grace.page.goto(url);
        await connectNotes(grace.page, grace.account);
      };
      const [result] = await Promise.all([call(modern, "notes__connect"), follow()]);
      assert.ok(!result.isError);
      assert.match(result.content[0].text, /"name":"whoami"/);
    },
  );

  let tokens;
  await t.test("clients of both eras call as each person at every replica", async () => {
    await addClient(grace, sdks.pythonModern);
    tokens = await callAsEach(ada, grace);
    assert.deepEqual(await refreshes(), []);
  });

  await t.test("a token that the upstream refuses is refreshed once, for its owner alone", async () => {
    await call(ada.clients[0], "notes__spend");
    const [adas, graces] = await callAsEach(ada, grace);
    assert.notEqual(adas, tokens[0]);
    assert.equal(graces, tokens[1]);
    assert.deepEqual(await refreshes(), [ada.account]);
    tokens = [adas, graces];
  });

  await t.test("a revocation at the issuer stops that account alone, until it is reconnected", async () => {
    const revoked = await fetch(`${notes.issuerUrl}/admin/revoke?${grace.account}`, { method: "POST" });
    assert.equal(revoked.status, 204);
    // The upstream checks a JWT without asking the issuer, so it would take this one until it expires.
    await call(legacy, "notes__spend");
    const { url } = await refusalOf(legacy, "notes__whoami");
    for (const _ of replicas) await refusalOf(legacy, "notes__whoami");
    assert.deepEqual(await refreshes(), [ada.account, "refused"]);
    await assertHasKey(legacy, grace);
    assert.deepEqual(await callAsEach(ada), [tokens[0]]);

    await grace.page.goto(url);
    await shows(grace.page, "notes", "Needs reconnecting");
    await connectNotes(grace.page, grace.account);
    tokens = await callAsEach(ada, grace);
  });

  await t.test("after all replicas restart, nobody signs in or connects again", async () => {
    assert.deepEqual(await Promise.all(replicas.map((it) => it.stop("SIGTERM"))), [0, 0, 0]);
    await Promise.all(replicas.map((it) => it.start()));
    assert.deepEqual(await callAsEach(ada, grace), tokens);

    await call(modern, "notes__spend");
    await callAsEach(ada, grace);
    assert.deepEqual(await refreshes(), [ada.account, "refused", grace.account]);
  });

  await t.test("a new key reaches its owner's child, and the pages have had no fault", async () => {
    ada.key = "second-key-of-ada-0123456789";
    await ada.page.goto(`${publicUrl}/account`);
    await storeKey(ada.page, ada.key);
    await callAsEach(ada, grace);
    assert.deepEqual([ada.page.faults, grace.page.faults], [[], []]);
  });
});

test("under `oauth`, a person proves who they are at the issuer", async (t) => {
  const gateway = await startProtectedGateway(t, {}, { upstreams: [keyed] });
  const browser = await startBrowser(t, gateway);
  const connect = (login) =>
    sdks.typeScriptV1.connect(t, { url: `${gateway.publicUrl}/mcp`, authProvider: oauthProvider(login) });
  const ada = await connect("ada");
  const bob = await connect("bob");
  const { url } = await refusalOf(ada, "keyed__get-env");
  async function openAs(login) {
    const page = await browser.newPage(t);
    await page.goto(url);
    await throughProvider(page, login);
    return page;
  }

  await (await openAs("bob")).getByText("This link was made for someone else").waitFor();
  const key = "key-of-ada-0123456789";
  await storeKey(await openAs("ada"), key);
  await assertHasKey(ada, { caller: "oauth:ada", key });
  await refusalOf(bob, "keyed__get-env");
});
