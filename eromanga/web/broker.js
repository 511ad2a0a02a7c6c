// Requests to the broker, and the shapes of its answers.

/**
 * @typedef {{ error: string, fix: string }} Fault
 * @typedef {{
 *   topic: string, start: number, end: number, bytes: number, lag_seconds: number, capturing: boolean,
 *   tables: string[] | null, obstacle: Fault | null, is_cluster: boolean, may_read: boolean,
 * }} Topic
 * @typedef {{
 *   subscription: string, kind: "sync" | "sink" | "subscription" | "stream" | "reshard", name: string, topic: string,
 *   to: string | null, tables: string[] | null, state: string, paused: boolean, acknowledged: number,
 *   lag_events: number, lag_seconds: number | null, tables_left: number | null, fault: Fault | null,
 *   sink: { type: string, dead_letters: number, stale_tables: number } | null, may_steer: boolean,
 * }} Reader
 * @typedef {{ rows: number, total_rows: number, rows_per_second: number }} Progress
 * @typedef {{
 *   id: string, subject: string, change: string, step: string, advice: string, progress: Progress | null,
 *   running: boolean, may_switch: boolean, fault: Fault | null,
 * }} Job
 * @typedef {{
 *   name: string, database: string, shard_keys: Record<string, string | null>, job: Job | null,
 *   map: { version: number, shards: string[], standbys?: Record<string, string> },
 * }} Cluster
 * @typedef {{
 *   is_admin: boolean, topics: Topic[], readers: Reader[], clusters: Cluster[],
 *   elsewhere: { sync: string, from: string, to: string, broker: string }[],
 * }} Overview
 * @typedef {Record<string, unknown>} Row
 */

/**
 * What one otter has said of one matter.
 * @template Matter, Item
 * @typedef {{ matter: Matter, items: Item[] | null, fault: Fault | null }} Listing
 */

const TOKEN_KEY = "token";
const ANSWER_WITHIN_MS = 10_000;

export class Refusal extends Error {
  /** @param {number} status 0 if there was no answer @param {Fault} fault */
  constructor(status, fault) {
    super(fault.error);
    this.status = status;
    this.fault = fault;
  }
}

/** @param {unknown} error @returns {Fault} */
export function faultOf(error) {
  if (error instanceof Refusal) return error.fault;
  return { error: `the broker does not answer: ${error}`, fix: "see that `eromanga serve` runs" };
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, token);
}

/** @param {string} path under `/v1` @param {RequestInit} options */
export async function request(path, options = {}) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` } : undefined;
  const signal = AbortSignal.timeout(ANSWER_WITHIN_MS);
  // The path is relative, so that a proxy may serve the broker under any prefix.
  const response = await fetch(`v1/${path}`, { headers, signal, cache: "no-store", ...options });
  if (response.ok) return response;
  const foreign = { error: `the answer has status ${response.status}`, fix: "check any proxy before the broker" };
  throw new Refusal(response.status, await response.json().catch(() => foreign));
}

/** @param {string} path @param {object} body */
export const post = (path, body = {}) => request(path, { method: "POST", body: JSON.stringify(body) });

/**
 * Keeps each number as its text, since a double cannot hold a 64-bit integer. `JSON.stringify` gives that text back.
 * @param {string} text
 * @returns {any}
 */
export function parseExactly(text) {
  const { rawJSON } = /** @type {{ rawJSON?: (source: string) => unknown }} */ (JSON);
  if (!rawJSON) {
    throw new Refusal(0, { error: "this browser would round large numbers in rows", fix: "use a newer one" });
  }
  /** @param {string} _key @param {unknown} value @param {{ source?: string }} [context] */
  const keep = (_key, value, context) => (typeof value === "number" ? rawJSON(String(context?.source)) : value);
  return JSON.parse(text, keep);
}
