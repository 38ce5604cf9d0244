// Keeps a worksheet through a reload, for the user who wrote it and with no secret in it.

import { account } from "../lib/api.js";
import { isSecretName, withoutSecrets } from "../lib/secrets.js";

/** @import { Session } from "../lib/api.js" */
/** @typedef {"transaction" | "script"} Unfinished what does not outlast its page */
/** @typedef {{draft: string, session?: Session, unfinished: Unfinished[]}} Saved */

const KEY = "tidewell.worksheet";

/** The worksheet of a user whose login has expired, in case they are the next to sign in. */
let setAside = /** @type {string | null} */ (null);

account.addEventListener("signedout", () => {
  setAside = sessionStorage.getItem(KEY) ?? setAside;
  sessionStorage.removeItem(KEY);
});

/** @param {string} user @returns {Saved} */
export function loadWorksheet(user) {
  const saved = JSON.parse(sessionStorage.getItem(KEY) ?? setAside ?? "null");
  setAside = null;
  return saved?.user === user ? saved : { draft: "", unfinished: [] };
}

/** @param {string} user @param {Saved} worksheet */
export function saveWorksheet(user, { draft, session, unfinished }) {
  // A duplicate of the tab gets all this, and must not be able to end the original's transaction.
  const kept = session && { ...session, transaction: undefined, variables: harmless(session) };
  const saved = { user, draft: withoutSecrets(draft), session: kept, unfinished };
  try {
    sessionStorage.setItem(KEY, JSON.stringify(saved));
  } catch {
    // The storage is full. The text can go, but an older schema must not pass for this one.
    const least = { ...saved, draft: "", session: kept && { ...kept, variables: {} } };
    sessionStorage.setItem(KEY, JSON.stringify(least));
  }
}

/** The variables that hold no secret. @param {Session} session */
function harmless({ variables = {} }) {
  const kept = Object.entries(variables).filter(([name, [, value]]) => {
    const literal = `'${(value ?? "").replaceAll("'", "''")}'`;
    return !isSecretName(name) && withoutSecrets(literal) === literal;
  });
  return Object.fromEntries(kept);
}
