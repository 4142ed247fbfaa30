// What an operator can do. A token gets only the buttons that it may use, and the daemon checks again.

/** @import {Question} from "./confirm.js" */
/** @import {Freeze, Pool, Run, Session} from "./types.js" */

import { canRetry, canRollBack, dismiss, retry, rollBack } from "./aftermath.js";
import { approve } from "./approve.js";
import { cancel } from "./cancel.js";
import { confirmThen } from "./confirm.js";
import { h } from "./dom.js";
import { actsIn, isRollout, targetOf } from "./format.js";
import { canReset, freeze, reset, unfreeze } from "./holds.js";
import { resolve } from "./resolve.js";

/**
 * @param {Session} session
 * @param {string | null} pool Null for what concerns no single pool.
 * @param {{label: string, about?: string, style?: string}} look
 * @param {() => Question} question
 */
function button(session, pool, { label, about, style }, question) {
  if (!actsIn(session.caller, pool)) return null;
  const onclick = () => confirmThen(question(), session.refresh);
  const name = about && `${label} ${about}`;
  return h("button", { type: "button", class: style, "data-key": label, "aria-label": name, onclick }, label);
}

/**
 * The buttons that fit a run's state.
 * @param {Run} run
 * @param {Session} session
 * @param {HTMLElement} [link] Stands before them.
 */
export function runControls(run, session, link) {
  /** @type {(label: string, ask: typeof approve, style?: string) => HTMLElement | null} */
  const offer = (label, ask, style) =>
    button(session, run.pool, { label, about: targetOf(run), style }, () => ask(run, session));
  const awaits = run.state === "awaiting_approval";
  const barred = awaits && actsIn(session.caller, run.pool) && run.may_not_approve?.includes(session.caller.name);
  const stuck = run.state === "needs_attention" && !isRollout(run);
  return h(
    "div",
    { class: "buttons", "data-key": `controls ${run.id}` },
    barred && h("p", { class: "note barred" }, "You asked for this, so someone else must approve it."),
    link,
    awaits && !barred && offer("Approve", approve, "primary"),
    stuck && offer("Resolve", resolve, "primary"),
    !run.finished_at && !stuck && !run.cancel_requested && offer("Cancel", cancel),
    canRetry(run) && offer("Retry", retry),
    canRollBack(run, session) && offer("Roll back", rollBack),
    run.halted && offer("Dismiss", dismiss),
  );
}

/**
 * @param {Freeze} freeze
 * @param {Session} session
 */
export function freezeControl({ frozen }, session) {
  if (frozen) return button(session, null, { label: "Unfreeze" }, () => unfreeze(session));
  return button(session, null, { label: "Freeze", about: "all wipes" }, freeze);
}

/**
 * @param {Pool} pool
 * @param {Session} session
 */
export function resetControl(pool, session) {
  if (!canReset(pool)) return null;
  return button(session, pool.name, { label: "Reset", about: `pool ${pool.name}` }, () => reset(pool, session));
}
