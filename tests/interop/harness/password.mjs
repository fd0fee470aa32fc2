import { execFileSync } from "node:child_process";

/** That of the user `ada`, and of the admin. */
export const PASSWORD = "correct horse battery";

/** Her entry in `login.users`. */
export function ada() {
  const options = { input: PASSWORD, encoding: "utf8", stdio: "pipe" };
  const hash = execFileSync(process.env.PORTICO_BIN, ["hash-password"], options);
  return { name: "ada", password_hash: hash.trim() };
}
