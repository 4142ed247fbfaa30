// What the dialogs have in common: which run is meant, and which servers are at stake.

/** @import {Member, Run, ServerName} from "./types.js" */

import { ApiError, notSent, send } from "./api.js";
import { h } from "./dom.js";
import { actionOf, nameOf, plural, runPath, targetOf, triggerText } from "./format.js";
import { factList, nameList } from "./parts.js";

/**
 * @param {Run} run
 * @param {string} verb
 * @param {object} [body]
 * @returns {Promise<Run>}
 */
export function control(run, verb, body) {
  return send("POST", runPath(run.id, verb), body);
}

/**
 * Answers the question that `run` asked when it was read. The daemon refuses once that is no longer the run's.
 * @param {Run} run
 * @param {"approve" | "resolve" | "retry"} verb
 * @param {object} [body]
 */
export function decide(run, verb, body) {
  return control(run, verb, { ...body, question: run.question });
}

/**
 * For just before a request: what it erases may have grown while the dialog was open.
 * @param {ServerName[]} shown
 * @param {() => Promise<ServerName[]>} readErased
 */
export async function refuseUnseen(shown, readErased) {
  const erased = await readErased().catch((error) => {
    throw notSent(error, 409);
  });
  const seen = new Set(shown.map((server) => server.server_id));
  const unseen = erased.filter((server) => !seen.has(server.server_id));
  if (unseen.length === 0) return;
  const more = plural(unseen.length, "more server");
  throw new ApiError(409, `Nothing was sent, since this would now erase ${more}. Go back and look again.`);
}

/** @param {Run} run */
export function summary(run) {
  return factList([
    ["Target", `${targetOf(run)}${run.server_id ? ` (id ${run.server_id})` : ""}`],
    ["Action", actionOf(run)],
    ["Account", run.account],
    ["Trigger", triggerText(run.trigger)],
    ["Reason", run.reason],
  ]);
}

/**
 * The server of a run that is no rollout. One that is not pinned yet is known only by its name.
 * @param {Run} run
 * @returns {ServerName}
 */
export function serverOf(run) {
  return { server_id: run.server_id ?? targetOf(run), server_name: targetOf(run) };
}

/** @param {ServerName[]} servers */
export function namesOf(servers) {
  return servers.map(nameOf);
}

/**
 * @param {number} count
 * @param {boolean} atMost
 */
function disksOf(count, atMost) {
  return `the ${count === 1 ? "disk" : "disks"} of ${atMost ? "up to " : ""}${plural(count, "server")}`;
}

/**
 * The red box of every dialog that leads to a wipe.
 * @param {string[]} names
 * @param {{lead?: string, atMost?: boolean}} [wording]
 */
export function erases(names, { lead = "This erases", atMost = false } = {}) {
  const words = `${lead} ${disksOf(names.length, atMost)}, and no data comes back.`;
  return h("div", { class: "warning" }, h("p", {}, words), nameList(names));
}

/**
 * @param {string} kind The class of the list.
 * @param {string} words
 * @param {string[]} names With none, nothing is said.
 */
export function named(kind, words, names) {
  return names.length > 0 && h("div", { class: `listed ${kind}` }, h("p", {}, words), nameList(names));
}

/**
 * Whether a rollout's member has yet to be worked on.
 * @param {Member} member
 */
export function isToCome({ state }) {
  return state === null || state === "queued";
}

/** @param {{state: string | null, busy?: boolean}} runOrMember */
export function wentWell({ state, busy }) {
  return state === "succeeded" || (state === "skipped" && !busy);
}

/**
 * Whether a rollout's member still lacks the input, so that a retry takes it.
 * @param {Member} member
 */
export function isLeft(member) {
  return !wentWell(member) && !member.repaired_by;
}
