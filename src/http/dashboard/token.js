// This tab's token. It changes only when someone signs in or out in this tab, whatever other tabs store.

const KEY = "rekindle.token";

let token = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
// So that a reload does not take up a token that another tab has left on the device since.
if (token) sessionStorage.setItem(KEY, token);

export function tabToken() {
  return token;
}

/**
 * Nothing is stored yet, so that a mistyped token does not replace the one that the device keeps.
 * @param {string} given
 */
export function tryToken(given) {
  token = given;
}

/** @param {boolean} onDevice Whether new tabs and later visits get it too. */
export function keepToken(onDevice) {
  if (!token) return;
  sessionStorage.setItem(KEY, token);
  if (onDevice) localStorage.setItem(KEY, token);
}

export function forgetToken() {
  if (localStorage.getItem(KEY) === token) localStorage.removeItem(KEY);
  sessionStorage.removeItem(KEY);
  token = null;
}
