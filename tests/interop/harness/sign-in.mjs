// What a person's browser does at servers/issuer.mjs.

import assert from "node:assert/strict";

const MAX_PAGES = 10;

/** Signs in as `login` and consents. Returns the parameters that the issuer sends back to the client. */
export async function signIn(authorizationUrl, login) {
  const callback = authorizationUrl.searchParams.get("redirect_uri");
  const cookies = new Map();
  let url = authorizationUrl;
  let form;

  for (let pages = 0; pages < MAX_PAGES; pages++) {
    const response = await fetch(url, {
      redirect: "manual",
      headers: { cookie: [...cookies.values()].join("; ") },
      ...(form && { method: "POST", body: form }),
    });
    for (const cookie of response.headers.getSetCookie()) {
      cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    }
    const page = await response.text();

    if (response.headers.has("location")) {
      url = new URL(response.headers.get("location"), url);
      form = undefined;
      if (url.href.startsWith(callback)) return url.searchParams;
    } else {
      assert.equal(response.status, 200, page);
      // Both forms post to their own address.
      const [, prompt] = /name="prompt" value="(\w+)"/.exec(page);
      form = new URLSearchParams({ prompt, login, password: "any" });
    }
  }
  assert.fail(`the issuer never sent ${login} back to the client`);
}
