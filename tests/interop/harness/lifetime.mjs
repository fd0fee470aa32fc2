// Things that last as long as one test.

import { mkdtemp, realpath, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

const stacks = new WeakMap();

/** Like `t.after`, but last in, first out, so that a client closes before its server does. */
export function defer(t, cleanUp) {
  if (!stacks.has(t)) {
    stacks.set(t, []);
    t.after(async () => {
      const errors = [];
      for (const step of stacks.get(t).reverse()) {
        await Promise.resolve()
          .then(step)
          .catch((error) => errors.push(error));
      }
      if (errors.length > 0) throw errors[0];
    });
  }
  stacks.get(t).push(cleanUp);
}

export async function temporaryFolder(t) {
  // server-filesystem reports paths with their links resolved.
  const folder = await realpath(await mkdtemp(join(tmpdir(), "portico-interop-")));
  defer(t, () => rm(folder, { recursive: true, force: true }));
  return folder;
}
