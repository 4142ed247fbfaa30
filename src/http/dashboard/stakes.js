// What the dialogs have in common: which run is meant, and which servers are at stake.

/** @import {Member, Run} from "./types.js" */

import { send } from "./api.js";
import { h } from "./dom.js";
import { actionOf, plural, runPath, targetOf, triggerText } from "./format.js";
import { nameList } from "./parts.js";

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

/** @param {Run} run */
export function summary(run) {
  const facts = [
    ["Target", `${targetOf(run)}${run.server_id ? ` (id ${run.server_id})` : ""}`],
    ["Action", actionOf(run)],
    ["Account", run.account],
    ["Trigger", triggerText(run.trigger)],
    ["Reason", run.reason],
  ];
  return h(
    "dl",
    { class: "facts" },
    facts.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [])),
  );
}

/** @param {Pick<Member, "server_id" | "server_name">[]} servers */
export function namesOf(servers) {
  return servers.map((server) => server.server_name || server.server_id);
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
export function isToCome({ state, held_until }) {
  return state === null || state === "queued" || (state === "running" && Boolean(held_until));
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
