// The dialog that settles a run that needs attention.

/** @import {Choice, Offer, Question} from "./confirm.js" */
/** @import {Run, Session} from "./types.js" */

import { h } from "./dom.js";
import { statusLine, targetOf, wipes } from "./format.js";
import { prose } from "./parts.js";
import { decide, erases, summary } from "./stakes.js";

/** @typedef {Pick<Choice, "label" | "effect" | "warning"> & {verb?: string}} Wording */

/**
 * @param {Run} run
 * @param {string} lead
 */
function wiping(run, lead) {
  return { verb: "Resolve and wipe", warning: erases([targetOf(run)], { lead }) };
}

/**
 * @param {Run} run
 * @param {boolean} isWipe
 * @returns {Wording}
 */
function resend(run, isWipe) {
  const label = "It did not take effect";
  // The disk is gone already, and the call is the one that makes a server.
  if (run.absence === "certain") return { label, effect: "The run tries again to bring a server back." };
  if (!isWipe) return { label, effect: "The call is sent once more." };
  const effect = "The call is sent once more. If the first did arrive, the disk is erased a second time.";
  return { label, effect, ...wiping(run, "This erases") };
}

/**
 * @param {Run} run
 * @returns {Wording}
 */
function giveUp(run) {
  const label = "Give up";
  if (!run.absence)
    return { label, effect: "The run ends as failed, and the server counts as broken until it is repaired." };
  const loss =
    `${targetOf(run)} ${run.absence === "certain" ? "is" : "may be"} deleted, and this run holds the only record of it: ` +
    "its settings, and which volumes and addresses were its own. Once you give up, rekindle cannot bring it back.";
  return {
    label,
    effect: "The run ends as failed, and no server is brought back.",
    verb: "Give up the server",
    warning: h("p", { class: "warning" }, loss),
  };
}

/**
 * @param {Run} run
 * @param {Session} session
 * @returns {Offer}
 */
function offer(run, session) {
  const isWipeSent = Boolean(run.wipe_sent);
  // The doubt is about a call before the wipe, such as a snapshot, so every way on leads to the wipe.
  const ahead = wipes(run, session) && !isWipeSent && !run.absence && wiping(run, "The run then erases");
  /** @type {(as: string, wording: Wording) => Choice} */
  const choice = (as, wording) => ({
    verb: "Resolve",
    danger: Boolean(wording.warning),
    done: "Resolved.",
    act: () => decide(run, "resolve", { as }),
    ...wording,
  });
  const wait = "The cloud is still at work. Nothing is sent again, and the run waits as long once more.";
  const applied = `Nothing is sent again. The run goes on to ${ahead ? "the wipe" : "verify the server"}.`;
  const among = [
    ...(run.can_keep_waiting ? [choice("wait", { label: "Keep waiting", effect: wait, ...ahead })] : []),
    choice("applied", { label: "It took effect", effect: applied, ...ahead }),
    choice("resend", { ...resend(run, isWipeSent), ...ahead }),
    choice("abandon", giveUp(run)),
  ];
  return {
    body: [h("p", { class: "note" }, prose(statusLine(run)))],
    choices: { legend: "Look at the cloud's console. What became of the call?", verb: "Resolve", among },
  };
}

/** @type {(run: Run, session: Session) => Question} */
export const resolve = (run, session) => ({
  title: "Resolve this run",
  about: summary(run),
  offer: offer(run, session),
});
