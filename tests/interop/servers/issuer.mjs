// oidc-provider over HTTPS on a free loopback port, with open registration and its own sign-in pages.
// Its argument is JSON: `certFile`, `keyFile`, `people`, the extra claims of each account, and
// `clients`, any that are registered beforehand.
//
// A test acts as its administrator. `GET /admin/refreshes` gives the account of each refresh so far, or `refused`.
// `POST /admin/revoke?ACCOUNT` ends that account's grants.

import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import Provider from "oidc-provider";

const { certFile, keyFile, people, clients = [] } = JSON.parse(process.argv[2]);

const server = createServer({ cert: readFileSync(certFile), key: readFileSync(keyFile) });
await once(server.listen(0, "127.0.0.1"), "listening");
const issuer = `https://127.0.0.1:${server.address().port}`;

const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const provider = new Provider(issuer, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  // offline_access turns on the refresh grant, which v2 of the SDK asks for as it registers.
  scopes: ["openid", "offline_access", "mcp"],
  pkce: { required: () => true },
  clients,
  // These reach a client through userinfo alone, as OpenID Connect has it for the code flow.
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  findAccount: (_context, accountId) => ({
    accountId,
    claims: () => ({ sub: accountId, ...people[accountId] }),
  }),
  extraTokenClaims: (_context, token) => people[token.accountId],
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      // The audience is whichever resource the client asked for.
      getResourceServerInfo: () => ({ scope: "mcp", accessTokenFormat: "jwt" }),
    },
  },
});

const grants = [];
const refreshes = [];
const isRefresh = ({ oidc }) => oidc.params?.grant_type === "refresh_token";
provider.on("grant.saved", (grant) => grants.push(grant));
provider.on("grant.success", (it) => isRefresh(it) && refreshes.push(it.oidc.account.accountId));
provider.on("grant.error", (it) => isRefresh(it) && refreshes.push("refused"));
provider.use(async (context, next) => {
  if (context.path === "/admin/refreshes") {
    context.body = refreshes;
  } else if (context.path === "/admin/revoke") {
    const own = grants.filter(({ accountId }) => accountId === context.querystring);
    await Promise.all(own.map((grant) => grant.destroy()));
    context.status = own.length > 0 ? 204 : 404;
  } else {
    await next();
  }
});

server.on("request", provider.callback());
console.error(`listening on ${issuer}`);
