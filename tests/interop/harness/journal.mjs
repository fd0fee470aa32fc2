import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { eventually } from "./eventually.mjs";

/** Waits for the first line of the journal in `file` that `matches`. */
export function journalLine(file, matches) {
  return eventually(async () => {
    const text = await readFile(file, "utf8");
    const lines = text.trimEnd().split("\n").map(JSON.parse);
    return lines.find(matches) ?? assert.fail(`no line of the journal matches ${matches}:\n${text}`);
  });
}
