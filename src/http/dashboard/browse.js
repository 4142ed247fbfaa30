// Keeps the page, the freeze and the name of the token's holder up to date, and says when they are not.

/** @import {Connection} from "./frame.js" */
/** @import {Action, Caller, Freeze, Session, View} from "./types.js" */

import { ApiError, beforeWrites, cached, get, messageOf, NO_ANSWER } from "./api.js";
import { announce, h, update } from "./dom.js";
import { keepOnlyFilters } from "./filters.js";
import { topBar } from "./frame.js";
import { empty } from "./parts.js";
import { Poll } from "./poll.js";
import { address, route } from "./route.js";

// The pages poll the store rather than listen to one daemon's events, so they also show what other daemons do.
const MOVING_MS = 1000;
const QUIET_MS = 3000;
const TOP_MS = 2000;

export const REJECTED = "The daemon did not accept this token.";

/**
 * @param {Caller} one
 * @param {Caller | undefined} other
 */
function isSame(one, other) {
  return JSON.stringify(one) === JSON.stringify(other);
}

/**
 * The top bar's reads are quick, so one that is late means trouble. A page may take its time.
 * @param {Pick<Poll<unknown>, "failure" | "late" | "fresh">[]} top
 * @param {Poll<View> | undefined} page
 * @returns {Connection}
 */
function connection(top, page) {
  const failure = [...top, page].find((poll) => poll?.failure)?.failure;
  if (!failure && !top.some((poll) => poll.late)) {
    return { live: !document.hidden && [...top, page].every((poll) => poll?.fresh) };
  }
  const lost = {
    answers: Boolean(failure) && !(failure instanceof ApiError && !failure.fromDaemon),
    reason: failure ? messageOf(failure) : NO_ANSWER,
    seenAt: page?.answeredAt ? new Date(page.answeredAt).toISOString() : undefined,
  };
  return { live: false, lost };
}

/**
 * Shows pages with this tab's token. What `app` shows stays until the daemon has answered, or has failed to.
 * @param {HTMLElement} app
 * @param {{accepted: () => void, ended: (problem: string) => void}} tell
 * @returns {() => void} Stops it.
 */
export function browse(app, tell) {
  const [header, main] = [h("header"), h("main", { tabindex: -1 }, loading())];
  const listeners = new AbortController();
  let shown = address();
  /** @type {Session | undefined} */
  let session;
  /** @type {Freeze | undefined} */
  let freeze;
  /** @type {Poll<View> | undefined} */
  let page;
  /** @type {Element | null} A dialog that was open when the token's name or rights changed. */
  let outdated = null;

  /** @type {(maxAgeMs: number) => Promise<{actions: Action[]}>} */
  const readActions = cached(() => get("actions"));
  /** @type {() => Promise<Caller>} */
  const readCaller = () => get("me");
  const me = new Poll(() => Promise.all([readCaller(), readActions(Number.POSITIVE_INFINITY)]), identify, drawTop);
  const frozen = new Poll(() => get("freeze"), noteFreeze, drawTop);

  function loading() {
    return h("section", { class: "card", id: "loading", "data-key": "loading" }, empty("Loading…"));
  }

  /** @param {[Caller, {actions: Action[]}]} answers */
  function identify([caller, { actions }]) {
    if (isSame(caller, session?.caller)) return TOP_MS;
    if (session) announce(`This token has changed. You are now ${caller.name}, ${caller.role}.`);
    else tell.accepted();
    outdated = document.querySelector("dialog");
    session = { caller, actions, refresh };
    open();
    return TOP_MS;
  }

  /** The config may have been reloaded since the last read, so this asks again. */
  async function checkCaller() {
    const pressedAs = session?.caller;
    if (outdated?.isConnected || !isSame(await readCaller(), pressedAs) || listeners.signal.aborted) {
      throw new Error(
        "This token's name or rights have changed since this dialog was opened. Go back and start again.",
      );
    }
  }

  /** @param {Freeze} answer */
  function noteFreeze(answer) {
    freeze = answer;
    return TOP_MS;
  }

  /** What was read for another address, or for another caller, goes at once. */
  function open() {
    const before = shown;
    shown = address();
    page?.stop();
    if (!session) return;
    if (before.path !== shown.path || !keepOnlyFilters(main, shown.query, loading())) main.replaceChildren(loading());
    if (page && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
    document.title = "rekindle";
    scrollTo(0, 0);
    page = new Poll(route(shown, session), draw, drawTop);
    page.now();
  }

  /** @param {View} view */
  function draw(view) {
    // The news of a new address comes a moment after it, and this would put the old filters back meanwhile.
    if (location.hash === shown.hash) update(main, h("main", { tabindex: -1 }, view.content));
    document.title = `${view.title} · rekindle`;
    return view.moving ? MOVING_MS : QUIET_MS;
  }

  function drawTop() {
    const errors = [me, frozen, page].map((poll) => poll?.failure);
    if (errors.some((error) => error instanceof ApiError && error.fromDaemon && error.status === 401))
      return end(REJECTED);
    // A trigger's token may not even ask whose it is.
    if (me.failure instanceof ApiError && me.failure.fromDaemon && me.failure.status === 403) {
      return end(me.failure.message);
    }
    // Until the token is accepted, no other read counts: its refusal of a trigger may come first.
    const state = connection(session ? [me, frozen] : [me], page);
    if (!session && !state.lost) return;
    if (!header.isConnected) app.replaceChildren(header, main);
    if (Boolean(state.lost) !== app.classList.contains("stale")) announce(state.lost?.reason ?? "Connected.");
    app.classList.toggle("stale", Boolean(state.lost));
    update(header, topBar({ session, section: shown.section, freeze, ...state, signOut: () => end("") }));
  }

  function refresh() {
    if (listeners.signal.aborted) return;
    for (const poll of [me, frozen, page]) poll?.now();
    drawTop();
  }

  function navigate() {
    document.querySelector("dialog")?.close();
    open();
    drawTop();
  }

  function stop() {
    listeners.abort();
    for (const poll of [me, frozen, page]) poll?.stop();
    document.querySelector("dialog")?.remove();
    app.classList.remove("stale");
  }

  /** @param {string} problem */
  function end(problem) {
    stop();
    tell.ended(problem);
  }

  beforeWrites(checkCaller);
  addEventListener("hashchange", navigate, { signal: listeners.signal });
  document.addEventListener("visibilitychange", refresh, { signal: listeners.signal });
  refresh();
  return stop;
}
