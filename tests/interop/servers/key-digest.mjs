// Preloaded into server-everything. The gateway redacts a key from `get-env`, so this adds the key's digest.

import { hash } from "node:crypto";

process.env.API_KEY_DIGEST = hash("sha256", process.env.API_KEY ?? "");
