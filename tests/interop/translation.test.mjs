// The conformance suite again, with the fixture held to the other era so that every message is translated.
//
// Some of the fixture's tools work in one era only. A scenario that needs one is left out, and in its place
// a test shows that the tool fails without the gateway too.

import assert from "node:assert/strict";
import { test } from "node:test";
import { LEGACY, MODERN, sdks } from "./clients/index.mjs";
import {
  assertPassed,
  runSuite,
  scoredScenarios,
  startFixtureBehindGateway,
  unscoredScenarios,
} from "./harness/conformance.mjs";

/** These send requests to the client, which the modern era cannot carry. */
const legacyOnly = {
  "tools-call-sampling": { name: "test_sampling", arguments: { prompt: "Hello" } },
  "tools-call-elicitation": { name: "test_elicitation", arguments: { message: "Hello" } },
  "elicitation-sep1034-defaults": { name: "test_elicitation_sep1034_defaults" },
  "elicitation-sep1330-enums": { name: "test_elicitation_sep1330_enums" },
};

/** These return `input_required`, which the fixture's SDK refuses to send in the legacy era. */
const modernOnly = {
  "input-required-result-basic-elicitation": { tool: "test_input_required_result_elicitation" },
  "input-required-result-basic-sampling": { tool: "test_input_required_result_sampling" },
  "input-required-result-basic-list-roots": { tool: "test_input_required_result_list_roots" },
  "input-required-result-request-state": { tool: "test_input_required_result_request_state" },
  "input-required-result-multiple-input-requests": { tool: "test_input_required_result_multiple_inputs" },
  "input-required-result-multi-round": { tool: "test_input_required_result_multi_round" },
  "input-required-result-missing-input-response": { tool: "test_input_required_result_elicitation" },
  "input-required-result-non-tool-request": { prompt: "test_input_required_result_prompt" },
  "input-required-result-result-type": { tool: "test_input_required_result_elicitation" },
  "input-required-result-tampered-state": { tool: "test_input_required_result_tampered_state" },
  "input-required-result-capability-check": { tool: "test_input_required_result_capabilities" },
  "input-required-result-ignore-extra-params": { tool: "test_input_required_result_elicitation" },
};

async function passesAllBut(t, gateway, revision, leftOut, count) {
  const scored = (await scoredScenarios(revision)).filter((scenario) => !leftOut.includes(scenario));
  assert.equal(scored.length, count);
  const { checks } = await runSuite(t, gateway, revision);
  for (const scenario of [...scored, ...unscoredScenarios[revision]]) {
    await t.test(`passes ${scenario}`, () => assertPassed(checks.get(scenario)));
  }
}

test(`the ${LEGACY} scenarios with a modern upstream`, async (t) => {
  const { direct, gateway } = await startFixtureBehindGateway(t, { protocol: "modern" });
  await passesAllBut(t, gateway, LEGACY, Object.keys(legacyOnly), 26);

  const client = await sdks.typeScriptV2Modern.connect(t, { url: direct });
  for (const [scenario, request] of Object.entries(legacyOnly)) {
    await t.test(`the fixture alone cannot serve ${scenario} in the modern era`, async () => {
      assert.match((await client.callTool(request)).content[0].text, /no back-channel/);
    });
  }
});

test(`the ${MODERN} scenarios with a legacy upstream`, async (t) => {
  const { direct, gateway } = await startFixtureBehindGateway(t, { protocol: "legacy" });
  // server-stateless needs other settings, and has the next test to itself.
  await passesAllBut(t, gateway, MODERN, [...Object.keys(modernOnly), "server-stateless"], 24);

  const client = await sdks.typeScriptV1.connect(t, { url: direct });
  for (const [scenario, { tool, prompt }] of Object.entries(modernOnly)) {
    await t.test(`the fixture alone cannot serve ${scenario} in the legacy era`, async () => {
      const reply = tool ? client.callTool({ name: tool }) : client.getPrompt({ name: prompt });
      await assert.rejects(reply, /Handler returned an invalid result/);
    });
  }
});

test("passes server-stateless with a legacy upstream that is not offered sampling", async (t) => {
  // The scenario wants a tool to notice that this request lacks sampling. A legacy server sees only
  // what its session declared, and one session serves every client.
  const settings = { protocol: "legacy", client_capabilities: ["elicitation", "roots"] };
  const { gateway } = await startFixtureBehindGateway(t, settings);
  const { status, checks } = await runSuite(t, gateway, MODERN, "server-stateless");

  // The fixture announces list changes on `subscriptions/listen` streams alone, so a legacy session
  // hears of none, and the suite warns of that.
  const unannounced = (check) =>
    check.status === "WARNING" && check.id.endsWith("list-changed-on-subscription");
  assertPassed(checks.get("server-stateless").filter((check) => !unannounced(check)));
  assert.equal(status, 0);
});
