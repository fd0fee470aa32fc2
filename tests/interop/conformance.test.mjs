// The official conformance suite passes through the gateway.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  assertPassed,
  runSuite,
  scoredScenarios,
  startFixtureBehindGateway,
  unscoredScenarios,
} from "./harness/conformance.mjs";

for (const [revision, count] of Object.entries({ "2025-11-25": 30, "2026-07-28": 37 })) {
  test(`passes ${count} of ${count} scored scenarios of ${revision}`, async (t) => {
    const scored = await scoredScenarios(revision);
    assert.equal(scored.length, count);
    const { gateway } = await startFixtureBehindGateway(t, { protocol: "auto" });
    const { status, checks } = await runSuite(t, gateway, revision);

    for (const scenario of scored) {
      await t.test(`passes ${scenario}`, () => assertPassed(checks.get(scenario)));
    }
    for (const scenario of unscoredScenarios[revision]) {
      await t.test(`passes ${scenario}, which is not scored`, () => assertPassed(checks.get(scenario)));
    }
    assert.equal(status, 0);
  });
}
