import { setTimeout } from "node:timers/promises";

export const WAIT_TIMEOUT_MS = 30_000;

/** Repeats `check` until it stops throwing, and returns its value. Past the deadline its error stands. */
export async function eventually(check) {
  const deadline = Date.now() + WAIT_TIMEOUT_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await setTimeout(20);
  }
}
