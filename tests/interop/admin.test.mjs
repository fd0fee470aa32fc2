// The web UI in a real browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { sdks } from "./clients/index.mjs";
import { follow, press, sees, signedIn } from "./harness/admin.mjs";
import { startBrowser } from "./harness/browser.mjs";
import { eventually } from "./harness/eventually.mjs";
import { startForwarder } from "./harness/forwarder.mjs";
import { startGateway } from "./harness/gateway.mjs";
import { startListingServer } from "./harness/listing-server.mjs";
import { ada, PASSWORD } from "./harness/password.mjs";
import { demo, everything, time } from "./harness/peers.mjs";

const PAGES = [
  "",
  "/upstreams",
  "/upstreams/-/new",
  "/upstreams/-/paste",
  "/tools",
  "/pins",
  "/activity",
  "/usage",
  "/connect",
  "/install",
];

const isUp = (page) => page.getByRole("heading", { level: 1 }).getByText("Up", { exact: true }).waitFor();

for (const prefix of ["", "/some/prefix"]) {
  test(`a server is added, curated, tried and watched, at ${prefix}/admin`, async (t) => {
    const { page, admin, mcp } = await signedIn(t, await startBrowser(t), {}, { prefix });
    const client = await sdks.typeScriptV1.connect(t, { url: mcp });
    const names = async () => (await client.listTools()).tools.map(({ name }) => name);
    const notices = () => client.received("notifications/tools/list_changed").length;

    await follow(page, "Add an upstream");
    await page.getByLabel("Name", { exact: true }).fill("all");
    await page.getByLabel("Program").fill(everything().command);
    await page.getByLabel("Arguments").fill(everything().args.join("\n"));
    await press(page, "Add variable");
    await page.getByLabel("Variable name").fill("API_TOKEN");
    await page.getByLabel("Variable value").fill("typed-into-the-form");
    await press(page, "Test");
    await sees(page, "It works.");
    assert.deepEqual(await names(), []);
    await press(page, "Save");
    await isUp(page);
    await sees(page.locator("#stderr"), "Starting");
    assert.ok((await names()).includes("all__get-sum"));

    await follow(page, "Edit");
    assert.doesNotMatch(await page.getByLabel("Variable value").inputValue(), /typed/);
    await page.getByLabel("Description").fill("The reference server");
    await press(page, "Save");
    await sees(page, "The reference server");
    const { content } = await client.callTool({ name: "all__get-env", arguments: {} });
    assert.match(content[0].text, /"API_TOKEN": "\[SECRET_REDACTED_BY_PORTICO\]"/);

    await follow(page, "Tools");
    await page.getByRole("searchbox").fill("get-");
    await page.getByRole("switch", { name: "all__echo" }).waitFor({ state: "detached" });
    const before = notices();
    // The second is pressed before the first has been saved.
    for (const name of ["all__get-sum", "all__get-env"]) await page.getByRole("switch", { name }).click();
    await page.getByRole("switch", { name: "all__get-env", checked: false }).waitFor();
    await eventually(() => assert.ok(notices() > before));
    assert.ok(!(await names()).some((name) => /get-(sum|env)/.test(name)));

    await follow(page, "all__get-tiny-image");
    await press(page, "Run");
    await page.waitForFunction(() => document.querySelector("#result img")?.naturalWidth > 0);

    await page.goto(`${admin}/tools/all?tool=echo`);
    await page.getByLabel("Name", { exact: true }).fill("say");
    await page.getByLabel("Description").fill("Says it back.");
    await press(page, "Save");
    await page.getByRole("heading", { name: "say" }).waitFor();
    const { tools } = await client.listTools();
    assert.equal(tools.find(({ name }) => name === "say").description, "Says it back.");

    const activity = await page.context().newPage();
    await activity.goto(`${admin}/activity?tool=echo`);
    await sees(activity, "No line matches");
    await page.getByLabel("message").fill("hello there");
    await press(page, "Run");
    await sees(page.locator("#result"), "Echo: hello there");
    await sees(activity.getByRole("row", { name: "echo" }), "via admin");
    await activity.getByLabel("Tool").fill("");
    await sees(activity, "switched the tool get-sum off");

    await follow(page, "Upstreams");
    await follow(page, "Paste JSON");
    await page.getByLabel("Snippet").fill("{");
    await press(page, "Add");
    await page.locator("[data-errors] .notice").waitFor();
    await page.getByLabel("Snippet").fill(JSON.stringify({ mcpServers: { time: time() } }));
    await press(page, "Add");
    await isUp(page);
    assert.ok((await names()).includes("time__get_current_time"));
    await press(page, "Delete");
    await press(page.getByRole("dialog"), "Delete");
    await sees(page, "time is deleted.");
    assert.ok(!(await names()).includes("time__get_current_time"));

    await follow(page, "Connect");
    await page.getByText("Codex", { exact: true }).click();
    await sees(page, `url = "${mcp}"`);
    await press(page, "Log out");
    for (const tab of [page, activity]) await tab.getByRole("button", { name: "Log in" }).waitFor();
    assert.deepEqual(page.faults, []);
  });
}

test("markup from an upstream stays text, and no page is wider than a phone", async (t) => {
  const markup = `"'></textarea></pre><b class="planted">bold</b><script>document.title = "ran"</script>`;
  const long = `${markup}${"x".repeat(300)}`;
  const properties = { [markup]: { description: long, default: markup, enum: [markup] } };
  const tools = [{ name: markup, description: long, inputSchema: { type: "object", properties } }];
  const content = [
    { type: "text", text: long },
    { type: "image", mimeType: `image/png${markup}`, data: markup },
    { type: "resource", resource: { uri: markup, text: markup } },
  ];
  const upstreams = [
    { name: "odd", prefix: "", description: long, url: await startListingServer(t, tools, { content }) },
    {
      name: "b".repeat(64),
      command: "sh",
      args: ["-c", 'echo "$0" >&2', markup],
      install: { commands: [long] },
    },
  ];
  const pageOptions = { viewport: { width: 360, height: 740 } };
  const { page, admin } = await signedIn(t, await startBrowser(t), { upstreams }, { pageOptions });
  async function assertIsSound() {
    assert.equal(await page.locator(".planted").count(), 0, page.url());
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), page.url());
  }

  await page.goto(`${admin}/tools`);
  await follow(page, markup);
  assert.equal(await page.locator("#description").textContent(), long);
  await press(page, "Run");
  assert.equal(await page.locator("#result pre").first().textContent(), long);
  await assertIsSound();
  const own = upstreams.flatMap(({ name }) => [`/upstreams/${name}`, `/upstreams/${name}/edit`]);
  for (const path of [...PAGES, ...own]) {
    assert.equal((await page.goto(admin + path)).status(), 200, path);
    if (["/activity", "/usage"].includes(path)) await sees(page, markup);
    await assertIsSound();
  }
  assert.deepEqual(page.faults, []);
});

test("an upstream on another site is signed in to, and out of", async (t) => {
  const front = await startForwarder(t);
  // To a browser, localhost and 127.0.0.1 are two sites.
  const site = `http://localhost:${front.port}`;
  const inner = await startGateway(t, {
    public_url: site,
    login: { users: [ada()] },
    upstreams: [{ name: "demo", ...demo() }],
  });
  front.forwardTo(Number(new URL(inner).port));
  const upstreams = [{ name: "inner", url: `${site}/mcp`, oauth: {} }];
  const { page } = await signedIn(t, await startBrowser(t), { upstreams }, { prefix: "/gw" });

  await follow(page, "inner");
  await sees(page, "Needs sign-in");
  await press(page, "Sign in");
  await page.getByLabel("Name").fill("ada");
  await page.getByLabel("Password").fill(PASSWORD);
  await press(page, "Sign in and allow");
  await isUp(page);
  await press(page, "Sign out");
  await press(page.getByRole("dialog"), "Sign out");
  await sees(page, "Needs sign-in");
  assert.deepEqual(page.faults, []);
});

test("pages stay small with 100 upstreams and 5,000 tools", async (t) => {
  const inputSchema = {
    type: "object",
    properties: { query: { type: "string" }, limit: { type: "integer" } },
  };
  const tools = Array.from({ length: 50 }, (_, number) => ({
    name: `tool_${number}`,
    description: `Does thing ${number}. ${"It takes a query and returns what it finds. ".repeat(10)}`,
    inputSchema,
  }));
  const url = await startListingServer(t, tools);
  const upstreams = Array.from({ length: 100 }, (_, number) => ({ name: `up${number}`, url }));
  const { page, admin } = await signedIn(t, await startBrowser(t), { upstreams });
  await sees(page, "100 of 100 upstreams up, with 5,000 tools");

  for (const path of PAGES) {
    const response = await page.goto(admin + path);
    assert.equal(response.status(), 200, path);
    const bytes = (await response.body()).length;
    const elements = await page.locator("*").count();
    const took = await page.evaluate(() => performance.getEntriesByType("navigation")[0].domInteractive);
    t.diagnostic(`/admin${path}: ${bytes} bytes, ${elements} elements, ${Math.round(took)} ms`);
    assert.ok(bytes < 200_000 && elements < 2500, path);
  }
  await page.goto(`${admin}/tools`);
  await follow(page, "Next");
  await sees(page, "101–200 of 5,000");

  // By keyboard alone. The focus has to survive each refresh of the table.
  await page.waitForLoadState();
  await page.keyboard.type("/up99__ THING 49.");
  await sees(page, "1–1 of 1");
  for (const key of ["Tab", "Tab", "Tab", "Tab", "Space"]) await page.keyboard.press(key);
  await sees(page, "up99__tool_49 is off.");
  await sees(page, "Clients get 4,999 of 5,000 tools");
  await page.keyboard.press("Space");
  await sees(page, "Clients get 5,000 of 5,000 tools");
  assert.deepEqual(page.faults, []);
});
