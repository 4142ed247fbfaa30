// What a run's message leaves out: what holds it up, the alert behind it, and the runs that it is tied to.

/** @import {Child} from "./dom.js" */
/** @import {Pool, Run} from "./types.js" */

import { h } from "./dom.js";
import { duration, fullTime, HELD, isHeld, isRollout, runLink, shortTime, triggerText } from "./format.js";
import { stateBadge, when } from "./parts.js";

/**
 * The clock time, and how far off that is.
 * @param {string} time
 * @returns {import("./dom.js").Leaf[]}
 */
function deadline(time) {
  return [h("time", { datetime: time, title: fullTime(time) }, shortTime(time)), " (", when(time), ")"];
}

/** @param {Run} run */
export function holdLine(run) {
  if (!run.held_until || !isHeld(run)) return null;
  return h(
    "p",
    { class: "note hold" },
    `${HELD}. It goes on once that is lifted, or is given up on `,
    deadline(run.held_until),
    ".",
  );
}

/** @param {Run} run */
export function waitsForBusy(run) {
  return !run.finished_at && [run, ...run.members].some(({ busy, state }) => busy && state === "queued");
}

/**
 * @param {Run} run
 * @param {Pool[]} pools
 */
export function busyLine(run, pools) {
  if (!waitsForBusy(run)) return null;
  const seconds = pools.find(({ name }) => name === run.pool)?.busy_retry_seconds;
  const again = seconds === undefined ? "again" : `again every ${duration(seconds * 1000)}`;
  const words = isRollout(run)
    ? [`Busy servers are asked ${again}, as far as the rollout's pace allows.`]
    : [`It is asked ${again}. If it stays busy, it is skipped on `, ...deadline(run.start_by), "."];
  return h("p", { class: "note busy" }, words);
}

/** @param {Run} run */
export function alertLine({ trigger: { alert } }) {
  if (!alert) return null;
  return h(
    "p",
    { class: "alert" },
    h("span", {}, "Alert: "),
    h("bdi", {}, alert.name ?? alert.fingerprint),
    ", fired ",
    when(alert.started_at),
    alert.returned_after && ", resolved, and came back",
  );
}

/**
 * The runs that have taken this one's work further.
 * @param {Run} run
 * @returns {{words: string, id: string}[]}
 */
export function laterRuns({ retried_by, rolled_back_by, repaired_by }) {
  const all = [
    { words: "Retried by", id: retried_by },
    { words: "Rolled back by", id: rolled_back_by },
    // A retry that succeeded is also the repair.
    { words: "Repaired by", id: repaired_by === retried_by ? undefined : repaired_by },
  ];
  return all.flatMap(({ words, id }) => (id ? [{ words, id }] : []));
}

/**
 * @param {Run} run
 * @param {Run[]} [known] Of its later runs, those that have been read.
 */
export function relatedRuns(run, known = []) {
  /** @type {(words: string, id: string | null | undefined, name: string, more?: Child) => HTMLElement[]} */
  const line = (words, id, name, more) =>
    id ? [h("li", { "data-key": words }, `${words} `, h("a", { href: runLink(id) }, name), more)] : [];
  const later = laterRuns(run).flatMap(({ words, id }) => {
    const other = known.find((other) => other.id === id);
    const about = other && [`, from ${triggerText(other.trigger)}, `, when(other.created_at), " ", stateBadge(other)];
    return line(words, id, `run ${id}`, about);
  });
  const lines = [
    ...line("Part of", run.parent, run.rollback_of ? "a rollback" : "a rollout"),
    ...line("Retries", run.retry_of, isRollout(run) ? "an earlier rollout" : "an earlier run"),
    ...line("Undoes", run.rollback_of, "an earlier run"),
    ...later,
  ];
  return lines.length > 0 && h("ul", { class: "related" }, lines);
}
