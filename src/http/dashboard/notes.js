// The lines about a run that its page and the overview share: where it stands, the alert behind it, and the runs that it is tied to.

/** @import {Child} from "./dom.js" */
/** @import {Run} from "./types.js" */

import { h } from "./dom.js";
import { between, fullTime, isHeld, isRollout, runLink, shortTime, statusLine, triggerText } from "./format.js";
import { prose, stateBadge, when } from "./parts.js";

const SOON_MS = 5000;

/**
 * The clock time, and how far off that is.
 * @param {string} time
 * @returns {import("./dom.js").Leaf[]}
 */
function deadline(time) {
  return [h("time", { datetime: time, title: fullTime(time) }, shortTime(time)), " (", when(time), ")"];
}

/** @param {Run} run */
function busyLine(run) {
  if (run.finished_at) return null;
  if (run.members.some(({ busy }) => busy)) {
    return h("p", { class: "note busy" }, "Busy servers are asked again as the rollout's pace allows.");
  }
  if (!run.ask_again_at) return null;
  const isDue = between(run.ask_again_at, null) > -SOON_MS;
  return h(
    "p",
    { class: "note busy" },
    "It is asked again ",
    isDue ? "in a moment" : when(run.ask_again_at),
    run.parent && ", or once its rollout's pace allows",
    ". If it stays busy, it is skipped on ",
    deadline(run.start_by),
    ".",
  );
}

/**
 * What a run is doing or waiting for, or how it ended.
 * @param {Run} run
 */
export function statusLines(run) {
  const held =
    run.held_until &&
    isHeld(run) &&
    h(
      "p",
      { class: "hold" },
      "It goes on once the freeze is lifted, or is given up on ",
      deadline(run.held_until),
      ".",
    );
  // The message says the same in a terminal's words, and only a deleted server adds to that.
  const isRedundant = held && !run.cancel_requested && ![run, ...run.members].some(({ absence }) => absence);
  const hasHalted = run.state === "failed" && run.members.length > 0;
  return [
    !isRedundant && h("p", { class: "status" }, prose(statusLine(run))),
    held,
    busyLine(run),
    hasHalted && h("p", { class: "note" }, "That is how it ended. The tiles show what has become of each server."),
  ];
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
