// Lets tests import npm packages by name, although they are installed outside this folder.

import { registerHooks } from "node:module";
import { pathToFileURL } from "node:url";
import { npmFolder } from "./peers.mjs";

const suite = new URL("..", import.meta.url).href;
const parentURL = pathToFileURL(`${npmFolder}/`).href;

registerHooks({
  resolve(specifier, context, next) {
    const namesPeer = context.parentURL?.startsWith(suite) && !specifier.startsWith(".");
    return next(specifier, namesPeer ? { ...context, parentURL } : context);
  },
});
