// Signs in and out.

import { browse, REJECTED } from "./browse.js";
import { updateChildren } from "./dom.js";
import { signInForm } from "./frame.js";
import { forgetToken, keepToken, tabToken, tryToken } from "./token.js";

const app = /** @type {HTMLElement} */ (document.getElementById("app"));

let stopBrowsing = () => {};

/** @param {string} problem */
function showSignIn(problem) {
  forgetToken();
  document.title = "Sign in · rekindle";
  updateChildren(app, [signInForm(problem, signIn)]);
  app.querySelector("input")?.select();
  app.querySelector("input")?.focus();
}

/**
 * @param {string} token
 * @param {boolean} keep
 */
function signIn(token, keep) {
  stopBrowsing();
  tryToken(token);
  // A header cannot carry other characters, and the failure would look like a lost connection.
  if (!/^[ -~]+$/.test(token)) return showSignIn(REJECTED);
  stopBrowsing = browse(app, { accepted: () => keepToken(keep), ended: showSignIn });
}

const token = tabToken();
if (token) signIn(token, false);
else showSignIn("");
