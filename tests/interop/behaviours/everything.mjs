// What a client can do with server-everything when the gateway serves it under the name `everything`.

import assert from "node:assert/strict";
import { gunzipSync } from "node:zlib";
import { eventually } from "../harness/eventually.mjs";

const DOCUMENT = "demo://resource/static/document/architecture.md";
const TEMPLATE = "demo://resource/dynamic/text/{resourceId}";

export async function usesEverything(t, client) {
  const call = (tool, args = {}, rest = {}) =>
    client.callTool({ name: `everything__${tool}`, arguments: args, ...rest });

  await t.test("calls a tool", async () => {
    const { content } = await call("echo", { message: 'naïve "☃"\n𝄞' });
    assert.deepEqual(content, [{ type: "text", text: 'Echo: naïve "☃"\n𝄞' }]);
  });

  await t.test("gets structured output", async () => {
    const { structuredContent } = await call("get-structured-content", { location: "New York" });
    assert.deepEqual(structuredContent, { temperature: 33, conditions: "Cloudy", humidity: 82 });
  });

  await t.test("is refused an unknown tool", async () => {
    await assert.rejects(call("no-such-tool"), { code: -32602 });
  });

  await t.test("lists and gets a prompt", async () => {
    const name = "everything__args-prompt";
    assert.ok((await client.listPrompts()).prompts.some((prompt) => prompt.name === name));
    const { messages } = await client.getPrompt({ name, arguments: { city: "Oslo" } });
    assert.deepEqual(messages, [
      { role: "user", content: { type: "text", text: "What's weather in Oslo?" } },
    ]);
  });

  await t.test("lists and reads a resource", async () => {
    assert.ok((await client.listResources()).resources.some(({ uri }) => uri === DOCUMENT));
    const [document] = (await client.readResource({ uri: DOCUMENT })).contents;
    assert.equal(document.uri, DOCUMENT);
    assert.match(document.text, /^# Everything Server/);
  });

  await t.test("lists a template and reads through it", async () => {
    const { resourceTemplates } = await client.listResourceTemplates();
    assert.ok(resourceTemplates.some(({ uriTemplate }) => uriTemplate === TEMPLATE));
    const { contents } = await client.readResource({ uri: TEMPLATE.replace("{resourceId}", "7") });
    assert.match(contents[0].text, /^Resource 7: /);
  });

  await t.test("completes a prompt's argument from its context", async () => {
    const { completion } = await client.complete({
      ref: { type: "ref/prompt", name: "everything__completable-prompt" },
      argument: { name: "name", value: "" },
      context: { arguments: { department: "Sales" } },
    });
    assert.deepEqual(completion.values, ["David", "Eve", "Frank"]);
  });

  await t.test("completes a template's variable", async () => {
    const { completion } = await client.complete({
      ref: { type: "ref/resource", uri: TEMPLATE },
      argument: { name: "resourceId", value: "42" },
    });
    assert.deepEqual(completion.values, ["42"]);
  });

  await t.test("hears each step of progress under its own token", async () => {
    const progressToken = "mine";
    await call("trigger-long-running-operation", { duration: 0.03, steps: 3 }, { _meta: { progressToken } });
    const steps = [1, 2, 3].map((progress) => ({ progressToken, progress, total: 3 }));
    await eventually(() => assert.deepEqual(client.received("notifications/progress"), steps));
  });

  await t.test("answers an elicitation in mid-call", async () => {
    const { content } = await call("trigger-elicitation-request");
    assert.equal(content[1].text, "User inputs:\n- Name: Ada");
    const asked = client.received("elicitation/create").map((question) => question.requestedSchema.required);
    assert.deepEqual(asked, [["name"]]);
  });

  await t.test("answers a sampling request in mid-call", async () => {
    const { content } = await call("trigger-sampling-request", { prompt: "Capital of France?" });
    assert.match(content[0].text, /"text": "Paris"/);
    const asked = client.received("sampling/createMessage").map(({ messages }) => messages[0].content.text);
    assert.deepEqual(asked, ["Resource trigger-sampling-request context: Capital of France?"]);
  });

  await t.test("hears updates to a resource that it subscribed to", async () => {
    await client.subscribe(DOCUMENT);
    await call("toggle-subscriber-updates");
    await eventually(() =>
      assert.equal(client.received("notifications/resources/updated")[0]?.uri, DOCUMENT),
    );
    await call("toggle-subscriber-updates");
  });

  await t.test("hears of a resource that a tool made, and can list and read it", async () => {
    const changes = () => client.received("notifications/resources/list_changed").length;
    const before = changes();
    const { content } = await call("gzip-file-as-resource", { name: "hi.gz", data: "data:text/plain,hi" });
    const [{ uri }] = content;
    const { contents } = await client.readResource({ uri });
    assert.equal(gunzipSync(Buffer.from(contents[0].blob, "base64")).toString(), "hi");
    await eventually(() => assert.ok(changes() > before, "no list_changed came"));
    assert.ok((await client.listResources()).resources.some((resource) => resource.uri === uri));
  });

  await t.test("hears log messages once it asks for them", async () => {
    await client.enableLogs();
    // The server logs as this is switched on, but ties the message to no call. A modern client hears it
    // only if it beats the result, which over Streamable HTTP travels on another connection.
    await eventually(async () => {
      await call("toggle-simulated-logging");
      await call("toggle-simulated-logging");
      const logged = client.received("notifications/message");
      assert.ok(
        logged.some(({ level, data }) => data.toLowerCase().startsWith(level)),
        "no simulated message came",
      );
    });
  });
}
