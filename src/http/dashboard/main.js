// Signs in, picks the page from the address, and keeps it up to date.

/** @import {Action, Caller, Freeze, Page, Session, View} from "./types.js" */

import { ApiError, forgetToken, get, messageOf, storedToken, storeToken } from "./api.js";
import { auditPage } from "./audit.js";
import { diffPage } from "./diff.js";
import { announce, h, update, updateChildren } from "./dom.js";
import { notice, signInForm, topBar } from "./frame.js";
import { historyPage } from "./history.js";
import { overviewPage } from "./overview.js";
import { runPage } from "./run.js";
import { serversPage } from "./servers.js";

// The pages poll the store rather than listen to one daemon's events, so they also show what other daemons do.
const MOVING_MS = 1000;
const QUIET_MS = 3000;
const REJECTED = "The daemon did not accept this token.";

const app = /** @type {HTMLElement} */ (document.getElementById("app"));

/**
 * @param {Session} session
 * @returns {{section: string, path: string, page: Page}}
 */
function route(session) {
  const url = new URL(`http://page/${location.hash.replace(/^#\/?/, "")}`);
  const query = Object.fromEntries(url.searchParams);
  const [section = "", id, below] = url.pathname.slice(1).split("/");
  /** @type {Page} */
  let page = async () => notice("No such page", "The address names no page of the dashboard.");
  if (section === "") page = overviewPage(session);
  if (section === "history") page = historyPage(query);
  if (section === "servers") page = serversPage(session, query);
  if (section === "audit") page = auditPage(query);
  if (section === "runs" && id) page = below === "diff" ? diffPage(session, id) : runPage(session, id);
  return { section, path: url.pathname, page };
}

/**
 * A wrong address is a page of its own. Any other failure means that the daemon cannot be read.
 * @param {unknown} error
 */
function asPage(error) {
  if (!(error instanceof ApiError && [400, 404].includes(error.status))) throw error;
  return notice(error.status === 404 ? "Not found" : "This link does not work", error.message);
}

/**
 * Shows pages until the session ends.
 * @param {Caller} caller
 * @param {Action[]} actions
 */
function browse(caller, actions) {
  /** @type {Session} */
  const session = { caller, actions, refresh };
  const listeners = new AbortController();
  let current = route(session);
  /** @type {Freeze | undefined} */
  let freeze;
  /** @type {string | undefined} */
  let seenAt;
  /** @type {Page | undefined} */
  let drawn;
  let turn = 0;
  let timer = 0;

  /** @param {string} problem */
  function signOut(problem) {
    listeners.abort();
    document.querySelector("dialog")?.close();
    showSignIn(problem);
  }

  /** @param {View} view */
  function draw(view) {
    const before = /** @type {HTMLElement} */ (app.querySelector("main"));
    const arrived = before.dataset.path !== current.path;
    if (arrived) before.replaceChildren();
    update(before, h("main", { tabindex: -1, "data-path": current.path }, view.content));
    document.title = `${view.title} · rekindle`;
    if (drawn !== current.page) {
      for (const form of before.querySelectorAll("form")) form.reset();
      if (arrived && drawn) before.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
    drawn = current.page;
  }

  async function refresh() {
    clearTimeout(timer);
    if (listeners.signal.aborted) return;
    const mine = ++turn;
    const [view, frozen] = await Promise.allSettled([current.page().catch(asPage), get("freeze")]);
    if (mine !== turn || listeners.signal.aborted) return;

    const failure = [view, frozen].find((result) => result.status === "rejected")?.reason;
    if (failure instanceof ApiError && failure.status === 401) return signOut(REJECTED);
    if (frozen.status === "fulfilled") freeze = frozen.value;
    if (view.status === "fulfilled") draw(view.value);
    if (!failure) seenAt = new Date().toISOString();
    if (Boolean(failure) !== app.classList.contains("stale")) announce(failure ? "Connection lost." : "Connected.");
    app.classList.toggle("stale", Boolean(failure));
    drawTop(failure && { reason: messageOf(failure), seenAt });

    const moving = view.status === "rejected" || view.value.moving;
    if (!document.hidden) timer = setTimeout(refresh, moving ? MOVING_MS : QUIET_MS);
  }

  /** @param {import("./frame.js").Frame["lost"]} [lost] */
  function drawTop(lost) {
    const top = topBar({ session, section: current.section, freeze, lost, signOut: () => signOut("") });
    update(/** @type {Element} */ (app.firstElementChild), top);
  }

  function navigate() {
    current = route(session);
    document.querySelector("dialog")?.close();
    refresh();
  }

  app.replaceChildren(h("header"), h("main"));
  drawTop();
  addEventListener("hashchange", navigate, { signal: listeners.signal });
  document.addEventListener("visibilitychange", refresh, { signal: listeners.signal });
  refresh();
}

/** @param {string} problem */
function showSignIn(problem) {
  forgetToken();
  document.title = "Sign in · rekindle";
  app.classList.remove("stale");
  updateChildren(app, [signInForm(problem, signIn)]);
  app.querySelector("input")?.select();
  app.querySelector("input")?.focus();
}

/**
 * @param {string} token
 * @param {boolean} keep
 */
function signIn(token, keep) {
  // A header cannot carry other characters, and the failure would look like a lost connection.
  if (!/^[ -~]+$/.test(token)) return showSignIn(REJECTED);
  storeToken(token, keep);
  start();
}

async function start() {
  try {
    /** @type {[Caller, {actions: Action[]}]} */
    const [caller, { actions }] = await Promise.all([get("me"), get("actions")]);
    if (!app.querySelector("header")) browse(caller, actions);
  } catch (error) {
    showSignIn(error instanceof ApiError && error.status === 401 ? REJECTED : messageOf(error));
  }
}

if (storedToken()) start();
else showSignIn("");
