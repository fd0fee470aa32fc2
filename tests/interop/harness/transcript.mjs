// Keeps what child processes log, and shows it only for a test that fails.

import { createInterface } from "node:readline";
import { afterEach } from "node:test";

const SHOWN_LINES = 40;
const transcript = [];

afterEach((t) => {
  const recent = transcript.splice(0).slice(-SHOWN_LINES);
  if (!t.passed && recent.length > 0) t.diagnostic(recent.join("\n"));
});

/** Adds the lines of `stream` to the transcript, and returns an emitter of them. */
export function transcribe(label, stream) {
  return createInterface({ input: stream }).on("line", (line) => transcript.push(`[${label}] ${line}`));
}
