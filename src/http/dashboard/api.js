// The only code that talks to the daemon, and the only code that holds the token.

const TOKEN_KEY = "rekindle.token";
const READ_TIMEOUT_MS = 15_000;
const SLOW_TIMEOUT_MS = 60_000;
// What a proxy says when it gets no answer from the daemon, which may have the request all the same.
const GATEWAY_FAILURES = [502, 503, 504];

export class ApiError extends Error {
  /**
   * @param {number} status 0 when the daemon did not answer.
   * @param {string} message
   * @param {boolean} [mayHaveArrived] Whether the daemon may have acted on the request despite this error.
   */
  constructor(status, message, mayHaveArrived = status === 0 || GATEWAY_FAILURES.includes(status)) {
    super(message);
    this.status = status;
    this.mayHaveArrived = mayHaveArrived;
  }
}

export function storedToken() {
  return sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);
}

/**
 * @param {string} token
 * @param {boolean} keep Whether other tabs and later visits get it too.
 */
export function storeToken(token, keep) {
  (keep ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
}

export function forgetToken() {
  sessionStorage.removeItem(TOKEN_KEY);
  localStorage.removeItem(TOKEN_KEY);
}

/**
 * Paths are relative, so that the dashboard also works under a proxy's prefix.
 * @template T
 * @param {string} method
 * @param {string} path Below /v1.
 * @param {object} [body]
 * @param {number} [timeoutMs]
 * @returns {Promise<T>}
 */
export async function send(method, path, body, timeoutMs = SLOW_TIMEOUT_MS) {
  let response;
  let reply;
  try {
    response = await fetch(`v1/${path}`, {
      method,
      headers: { authorization: `Bearer ${storedToken()}`, "content-type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(timeoutMs),
    });
    reply = await response.json();
  } catch {
    throw new ApiError(0, "The daemon did not answer.");
  }
  if (!response.ok) throw new ApiError(response.status, reply.detail ?? `HTTP ${response.status}`);
  return reply;
}

/**
 * @template T
 * @param {string} path Below /v1.
 * @param {Record<string, string>} [query]
 * @param {number} [timeoutMs]
 * @returns {Promise<T>}
 */
export function get(path, query, timeoutMs = READ_TIMEOUT_MS) {
  return send("GET", query ? `${path}?${new URLSearchParams(query)}` : path, undefined, timeoutMs);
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
