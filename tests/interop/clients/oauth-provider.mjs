import { signIn } from "../harness/sign-in.mjs";

/**
 * The storage and browser that a host gives the TypeScript SDK for OAuth, here used by `login`.
 * It starts with no knowledge of the issuer. `saved` has what the SDK has learnt since.
 */
export function oauthProvider(login) {
  // Never requested: signing in stops at the redirect to it.
  const redirectUrl = "https://host.invalid/callback";
  const saved = {};
  const save = (key) => (value) => {
    saved[key] = value;
  };
  return {
    saved,
    redirectUrl,
    clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
    clientInformation: () => saved.registration,
    saveClientInformation: save("registration"),
    codeVerifier: () => saved.codeVerifier,
    saveCodeVerifier: save("codeVerifier"),
    discoveryState: () => saved.discovery,
    saveDiscoveryState: save("discovery"),
    tokens: () => saved.tokens,
    saveTokens: save("tokens"),
    async redirectToAuthorization(url) {
      saved.authorizationUrl = url;
      saved.callback = await signIn(url, login);
    },
  };
}
