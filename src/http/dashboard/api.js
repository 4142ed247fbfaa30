// The only code that talks to the daemon.

import { tabToken } from "./token.js";

const READ_TIMEOUT_MS = 15_000;
const SLOW_TIMEOUT_MS = 60_000;
// What a proxy says when it gets no answer from the daemon, which may have the request all the same.
const GATEWAY_FAILURES = [502, 503, 504];

export const NO_ANSWER = "The daemon did not answer.";

export class ApiError extends Error {
  /**
   * @param {number} status 0 when nothing answered.
   * @param {string} message
   * @param {{fromDaemon?: boolean, mayHaveArrived?: boolean}} [facts]
   */
  constructor(status, message, { fromDaemon = false, mayHaveArrived = false } = {}) {
    super(message);
    this.status = status;
    /** Whether the status and the message are the daemon's own, rather than a proxy's. */
    this.fromDaemon = fromDaemon;
    /** Whether the daemon may have acted on the request despite this error. */
    this.mayHaveArrived = mayHaveArrived;
  }
}

/** @type {() => Promise<void>} */
let checkWrite = async () => {};

/** @param {() => Promise<void>} check Runs before each write, and stops it by throwing. */
export function beforeWrites(check) {
  checkWrite = check;
}

/** @param {string} text */
function jsonOf(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/**
 * @param {number} status
 * @param {unknown} detail The daemon words each of its failures, so a reply without this is someone else's.
 */
function failure(status, detail) {
  if (typeof detail === "string") {
    return new ApiError(status, detail, { fromDaemon: true, mayHaveArrived: GATEWAY_FAILURES.includes(status) });
  }
  const refused = status >= 400 && status < 500;
  return new ApiError(status, `A proxy answered in the daemon's place (HTTP ${status}).`, { mayHaveArrived: !refused });
}

/**
 * Paths are relative, so that the dashboard also works under a proxy's prefix.
 * @template T
 * @param {string} method
 * @param {string} path Below /v1.
 * @param {object | undefined} body
 * @param {number} timeoutMs
 * @returns {Promise<T>}
 */
async function exchange(method, path, body, timeoutMs) {
  let response;
  let reply;
  try {
    response = await fetch(`v1/${path}`, {
      method,
      headers: { authorization: `Bearer ${tabToken()}`, "content-type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(timeoutMs),
    });
    reply = jsonOf(await response.text());
  } catch {
    throw new ApiError(0, NO_ANSWER, { mayHaveArrived: true });
  }
  if (!response.ok || reply === undefined) throw failure(response.status, reply?.detail);
  return reply;
}

/**
 * Says of a check that failed before a write that the write did not go out.
 * @param {unknown} error
 * @param {number} status For an error that has none.
 */
export function notSent(error, status) {
  return new ApiError(error instanceof ApiError ? error.status : status, `Nothing was sent: ${messageOf(error)}`);
}

/**
 * A write.
 * @template T
 * @param {string} method
 * @param {string} path Below /v1.
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function send(method, path, body) {
  try {
    await checkWrite();
  } catch (error) {
    throw notSent(error, 403);
  }
  return exchange(method, path, body, SLOW_TIMEOUT_MS);
}

/**
 * @template T
 * @param {string} path Below /v1.
 * @param {Record<string, string>} [query]
 * @param {number} [timeoutMs]
 * @returns {Promise<T>}
 */
export function get(path, query, timeoutMs = READ_TIMEOUT_MS) {
  return exchange("GET", query ? `${path}?${new URLSearchParams(query)}` : path, undefined, timeoutMs);
}

/**
 * A read for which the daemon may have to ask a cloud, or go through a whole rollout.
 * @template T
 * @param {string} path Below /v1.
 * @param {Record<string, string>} [query]
 * @returns {Promise<T>}
 */
export function getSlow(path, query) {
  return get(path, query, SLOW_TIMEOUT_MS);
}

/**
 * A preview. It is a POST that changes nothing, so the check before writes does not apply.
 * @template T
 * @param {string} path Below /v1.
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export function getPreview(path, body) {
  return exchange("POST", path, body, SLOW_TIMEOUT_MS);
}

/**
 * Wraps a read that need not be repeated on every refresh. A failed read is not remembered.
 * @template T
 * @param {() => Promise<T>} read
 * @returns {(maxAgeMs: number) => Promise<T>}
 */
export function cached(read) {
  /** @type {{value: T, at: number} | undefined} */
  let last;
  return async (maxAgeMs) => {
    if (!last || Date.now() - last.at >= maxAgeMs) last = { value: await read(), at: Date.now() };
    return last.value;
  };
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
