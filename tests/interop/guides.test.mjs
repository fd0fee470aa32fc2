// The manual's four guides work as they are written.

import assert from "node:assert/strict";
import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { parse } from "yaml";
import { sdks } from "./clients/index.mjs";
import { startBrowser } from "./harness/browser.mjs";
import { atIssuer, press, startHosts, withPassword } from "./harness/browser-sign-in.mjs";
import { trustedCertificate } from "./harness/certificates.mjs";
import { deployFolder } from "./harness/chart.mjs";
import { startCluster } from "./harness/cluster.mjs";
import { eventually } from "./harness/eventually.mjs";
import { openGuide } from "./harness/guide.mjs";
import { startNginx } from "./harness/nginx.mjs";
import { ada } from "./harness/password.mjs";
import { clusterTool } from "./harness/peers.mjs";
import { startPod } from "./harness/pod.mjs";
import { stablePort } from "./harness/ports.mjs";
import { startProtectedServer } from "./harness/protected-server.mjs";

const timeInTokyo = { name: "time__get_current_time", arguments: { timezone: "Asia/Tokyo" } };
const toolNames = async (client) => (await client.listTools()).tools.map(({ name }) => name);
const textOf = async (client, call) => (await client.callTool(call)).content[0].text;
const isLogged = (guide, text) =>
  eventually(async () => assert.ok((await guide.shell("portico logs")).includes(text)));

test("on your own machine", async (t) => {
  const address = `127.0.0.1:${await stablePort()}`;
  const guide = await openGuide(t, "own-machine.md", {}, { PORTICO_LISTEN_ADDR: address });
  await mkdir(join(guide.home, "Documents"));
  await writeFile(join(guide.home, "Documents/notes.txt"), "Buy milk");

  guide.skip("cargo install", "the binary is built already");
  await guide.run("portico add");
  assert.match(await guide.run("portico call"), /\+09:00/);
  assert.match(await guide.serve(), /^ready: 2 of 2 upstreams up/);
  const [url] = /http:\S+mcp/.exec(await guide.run("portico client-config"));
  const client = await sdks.typeScriptV1.connect(t, { url });
  const reading = {
    name: "files__read_text_file",
    arguments: { path: join(guide.home, "Documents/notes.txt") },
  };
  assert.equal(await textOf(client, reading), "Buy milk");
  await isLogged(guide, "read_text_file");
  assert.match(await guide.run("portico status"), /2 of 2 upstreams up.*read_text_file/s);

  await guide.run("portico restart");
  await eventually(() => assert.ok(client.received("notifications/tools/list_changed").length));
  assert.ok((await toolNames(client)).every((name) => name.startsWith("files__")));
  guide.finish();
});

test("Claude.ai", async (t) => {
  const certificate = await trustedCertificate(t);
  const [port, publicPort] = [await stablePort(), await stablePort()];
  const publicUrl = `https://127.0.0.1:${publicPort}/gateway`;
  const variables = { PORTICO_LISTEN_ADDR: `127.0.0.1:${port}`, SSL_CERT_FILE: certificate.caFile };
  const guide = await openGuide(t, "connect-claude.md", { "https://gw.example.com": publicUrl }, variables);

  await guide.run("cat > portico.yaml");
  guide.skip("cat >> portico.yaml", "this gateway is behind an ingress");
  assert.match(await guide.serve(), /^ready: 1 of 1 upstream up/);
  await startNginx(t, publicPort, [port, port, port], certificate);
  const { stdout } = await guide.run("portico doctor").then(assert.fail, (error) => error);
  assert.deepEqual(
    [...stdout.matchAll(/^FAIL +(\w+)/gm)].map(([, check]) => check),
    ["address"],
    stdout,
  );

  const host = await startHosts(t, await startBrowser(t, certificate), certificate.caFile);
  const client = await sdks.typeScriptV2Modern.signIn(t, `${publicUrl}/mcp`, host(t, withPassword));
  assert.match(await textOf(client, timeInTokyo), /\+09:00/);
  await isLogged(guide, "get_current_time");
  assert.match(await guide.run("portico grants"), /user:ada.*get_current_time/s);
  guide.finish();
});

test("Claude.ai's config with a certificate of its own loads", async (t) => {
  const guide = await openGuide(t, "connect-claude.md");
  await guide.run("cat > portico.yaml");
  await guide.run("cat >> portico.yaml");
  // To serve it would be to order a real certificate.
  assert.match(
    await guide.shell("portico client-config --client claude-ai"),
    /https:\/\/gw.example.com\/mcp/,
  );
});

test("a team", async (t) => {
  const certificate = await trustedCertificate(t);
  const port = await stablePort();
  const replacements = {
    "localhost:3500": `localhost:${port}`,
    "https://notes.example.com/mcp": await startProtectedServer(t, certificate),
    "$argon2id$v=19$m=19456,t=2,p=1$c2FsdHNhbHRzYWx0$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA":
      ada().password_hash,
  };
  const variables = { PORTICO_LISTEN_ADDR: `127.0.0.1:${port}`, SSL_CERT_FILE: certificate.caFile };
  const guide = await openGuide(t, "team.md", replacements, variables);

  await guide.save("public_url", "portico.yaml");
  assert.match(await guide.run("portico doctor"), /crm/);
  await guide.serve();

  const host = await startHosts(t, await startBrowser(t, certificate), certificate.caFile);
  const signIn = (act) => sdks.typeScriptV1.signIn(t, `http://localhost:${port}/mcp`, host(t, act));
  const adas = await signIn(async (page) => {
    await withPassword(page);
    await press(page.locator("#upstream-notes"), "Connect");
    await atIssuer(page, "ada-at-notes");
    await page.getByLabel("api_key").fill("the-key-of-ada-0123456789");
    await press(page.locator("#upstream-crm"), "Save");
    await press(page, "Continue");
  });
  const env = JSON.parse(await textOf(adas, { name: "crm__get-env", arguments: {} }));
  assert.deepEqual([env.CRM_USER, env.CRM_KEY], ["user:ada", "[SECRET_REDACTED_BY_PORTICO]"]);
  const bobs = await signIn(async (page) => {
    await withPassword(page, undefined, "bob");
    await press(page, "Skip for now");
  });
  assert.ok(!(await toolNames(bobs)).some((name) => name.startsWith("crm")));
  await assert.rejects(bobs.callTool({ name: "notes__connect", arguments: {} }), /\/account/);

  await isLogged(guide, "get-env");
  assert.match(await guide.run("portico logs"), /get-env.*user:ada.*user:bob/s);
  await guide.shell("sed -i '/name: bob/,+2d' portico.yaml");
  await guide.run("portico reload");
  assert.doesNotMatch(await guide.shell("portico grants"), /user:bob/);
  guide.finish();
});

test("Kubernetes", async (t) => {
  const { kubeconfig, kubectl } = await startCluster(t);
  const guide = await openGuide(
    t,
    "kubernetes.md",
    {},
    { KUBECONFIG: kubeconfig, PATH: dirname(clusterTool("helm")) },
  );
  await symlink(deployFolder, join(guide.folder, "deploy"));

  guide.skip("docker build", "there is no Docker");
  await guide.run("kubectl create secret");
  await guide.run("cat > my-values.yaml");
  guide.skip("kubectl rollout status deployment/portico", "the cluster has no nodes");
  await kubectl(["get", "deployment/portico", "ingress/portico"]);
  const token = await guide.run("kubectl get secret");
  guide.finish();

  // The pod has no Python, so the gateway's own server stands in.
  const values = parse(await readFile(join(guide.folder, "my-values.yaml"), "utf8"));
  values.config.upstreams = [{ name: "demo", command: "portico", args: ["demo-upstream"] }];
  const pod = await startPod(t, values, { portico: { "auth-token": token } });
  const headers = { authorization: `Bearer ${token}` };
  const client = await sdks.typeScriptV2Modern.connect(t, { url: pod.url("http", "/mcp"), headers });
  assert.equal(await textOf(client, { name: "demo__echo", arguments: { text: "hello" } }), "hello");
});
