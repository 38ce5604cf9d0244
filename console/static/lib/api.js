// Every request to the server goes through here.

import { parseExact } from "./json.js";

/** @typedef {{name: string, type: string}} Column */
/** @typedef {{columns: Column[], rows: unknown[][], rows_affected?: number, notices?: string[]}} Result */
/** @typedef {{message: string, code?: string, hint?: string | null, line?: number | null, column?: number | null}} Failure */
/** @typedef {{results?: Result[], session?: Record<string, unknown>, error?: Failure}} Answer */
/** @typedef {Record<string, any>} Row */
/** @typedef {{method?: string, json?: unknown, headers?: Record<string, string>, signal?: AbortSignal}} Options */

const TOKEN_KEY = "tidewell.token";

/** The most rows that are drawn. One more is asked for, to tell whether there are others. */
export const MAX_ROWS = 1000;

/** Sends `signedout` when the server asks for credentials, or the user gives them up. */
export const account = new EventTarget();

export class ServerError extends Error {
  /**
   * @param {number} status 0 if the server did not answer
   * @param {Answer & {error: Failure}} answer
   */
  constructor(status, answer) {
    super(answer.error.message);
    this.status = status;
    this.answer = answer;
  }
}

/** @param {unknown} error @returns {Failure} */
export function failureOf(error) {
  if (error instanceof ServerError) return error.answer.error;
  return { message: error instanceof Error ? error.message : String(error) };
}

/**
 * @param {string} path
 * @param {Options} options
 * @returns {Promise<any>}
 */
export async function request(path, options = {}) {
  const response = await send(path, options);
  const text = await response.text();
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const parse = path === "/v1/sql" ? parseExact : JSON.parse;
  const answer = isJson && text ? parse(text) : {};
  if (response.ok && !answer.error) return answer;

  if (response.status === 401 && path !== "/v1/login") forgetToken();
  const error = answer.error ?? { message: text || `the server answered ${response.status}` };
  throw new ServerError(response.status, { ...answer, error });
}

/**
 * Runs one of the console's own statements. If it only reads, it stays out of the query history.
 * @param {string} sql
 * @param {unknown[]} params
 * @param {AbortSignal} [signal]
 * @returns {Promise<Result>}
 */
export async function execute(sql, params = [], signal) {
  const headers = { "Tidewell-Unlisted": "true" };
  const answer = await request("/v1/sql", {
    method: "POST",
    json: { sql, params, max_rows: MAX_ROWS + 1 },
    headers,
    signal,
  });
  return answer.results.at(-1);
}

/**
 * Like `execute`, with each row as an object.
 * @param {string} sql
 * @param {unknown[]} params
 * @param {AbortSignal} [signal]
 * @returns {Promise<Row[]>}
 */
export async function select(sql, params, signal) {
  const { columns, rows } = await execute(sql, params, signal);
  return rows.map((row) => Object.fromEntries(columns.map(({ name }, i) => [name, row[i]])));
}

export function isSignedIn() {
  return sessionStorage.getItem(TOKEN_KEY) !== null;
}

/** @param {string} user @param {string} password */
export async function signIn(user, password) {
  const { token } = await request("/v1/login", { method: "POST", json: { user, password } });
  sessionStorage.setItem(TOKEN_KEY, token);
}

export async function signOut() {
  // The tab forgets its token and drafts even if the server cannot be told.
  await request("/v1/login", { method: "DELETE" }).catch(() => {});
  sessionStorage.clear();
  forgetToken();
}

function forgetToken() {
  sessionStorage.removeItem(TOKEN_KEY);
  account.dispatchEvent(new Event("signedout"));
}

/** @param {string} path @param {Options} options */
async function send(path, { method, json, headers: extra, signal }) {
  const headers = new Headers(extra);
  const token = sessionStorage.getItem(TOKEN_KEY);
  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (json) headers.set("Content-Type", "application/json");
  try {
    // Omitting credentials keeps the browser from opening its own password dialog on a 401.
    return await fetch(path, {
      method,
      headers,
      signal,
      body: JSON.stringify(json),
      credentials: "omit",
    });
  } catch {
    throw new ServerError(0, { error: { message: "the server cannot be reached" } });
  }
}
