import { createHash } from "node:crypto";

/** Choices that repeat for the same seed. */
export function seeded(seed) {
  let count = 0;
  const below = (limit) => createHash("sha256").update(`${seed} ${count++}`).digest().readUInt32BE() % limit;
  return { below, oneIn: (times) => below(times) === 0, choose: (items) => items[below(items.length)] };
}
