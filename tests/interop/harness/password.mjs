import { execFileSync } from "node:child_process";

/** The password of the user `ada`, and of the admin. */
export const PASSWORD = "correct horse battery";

/** The entry for `ada` in `login.users`. */
export function ada() {
  const options = { input: PASSWORD, encoding: "utf8", stdio: "pipe" };
  const hash = execFileSync(process.env.PORTICO_BIN, ["hash-password"], options);
  return { name: "ada", password_hash: hash.trim() };
}
