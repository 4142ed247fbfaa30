// What a run changes on its servers. The dialogs and the diff's own page draw it alike.

/** @import {Diff, DiffField, DiffGroup, Effect, Page, Run, Session} from "./types.js" */

import { ApiError, cached, get, getSlow } from "./api.js";
import { h } from "./dom.js";
import { actionOf, actsIn, nameOf, plural, runLink, runPath, targetOf, triggerText } from "./format.js";
import { badge, meta, nameList, prose, reasonLine, shortened, stateBadge, when } from "./parts.js";

/** @type {Record<Effect, string>} Most serious first. */
const EFFECTS = { wipe: "Wipe", change: "Change", none: "No change" };
/** @type {Record<string, "ins" | "del">} */
const CHANGED_LINES = { "+": "ins", "-": "del" };
const DIGEST = /^(sha256:[0-9a-f]{12})[0-9a-f]{52}$/;
const FIRST_GROUPS = 10;
const FIRST_LINES = 500;
const ASK_AGAIN_MS = 10_000;

/** @param {DiffGroup[]} groups */
function serversIn(groups) {
  return groups.flatMap((group) => group.servers);
}

/** @param {Diff} diff */
export function wipedServers({ groups }) {
  return serversIn(groups.filter((group) => group.effect === "wipe"));
}

/** @param {string} line */
function diffLine(line) {
  return h(CHANGED_LINES[line.charAt(0)] ?? "span", { class: line.startsWith("@@") && "hunk" }, line);
}

/** @param {{name: string, diff: string}} part */
function userDataPart({ name, diff }) {
  const lines = diff.replace(/\n$/, "").split("\n");
  return h("div", { class: "part" }, h("h4", {}, name), h("pre", {}, shortened(lines, FIRST_LINES, "line", diffLine)));
}

/** @param {DiffField} field */
function fieldRow({ name, before, after, changed }) {
  const value = (/** @type {"del" | "ins" | "span"} */ tag, /** @type {string | null} */ text) =>
    text === null
      ? h("span", { class: "note" }, "not known")
      : h(tag, {}, h("code", { title: text }, text.replace(DIGEST, "$1…")));
  const values = changed
    ? [value("del", before), " → ", value("ins", after)]
    : [value("span", after ?? before), h("span", { class: "note" }, " unchanged")];
  return [h("dt", {}, name), h("dd", {}, values)];
}

/** @param {DiffGroup} group */
function groupItem(group) {
  return h(
    "section",
    { class: "group" },
    h(
      "div",
      { class: "line" },
      h("h3", {}, plural(group.servers.length, "server")),
      badge(group.effect, EFFECTS[group.effect]),
    ),
    nameList(group.servers.map(nameOf)),
    h("dl", { class: "facts" }, group.fields.flatMap(fieldRow)),
    group.note && h("p", { class: "note" }, prose(group.note)),
    group.user_data?.map(userDataPart),
  );
}

/** @param {Diff} diff */
export function diffView({ groups, warnings }) {
  const byEffect = Object.entries(EFFECTS)
    .map(([effect, label]) => ({ label, groups: groups.filter((group) => group.effect === effect) }))
    .filter(({ groups }) => groups.length > 0);
  const totals = byEffect.map(({ label, groups }) => `${label}: ${plural(serversIn(groups).length, "server")}`);
  const sorted = byEffect.flatMap(({ groups }) => groups);
  return h(
    "div",
    { class: "diff", "data-key": "diff", "data-fixed": true },
    warnings.map((warning) => h("p", { class: "caution" }, "Warning: ", prose(warning))),
    groups.length === 0 && h("p", { class: "note" }, "There is no server to compare."),
    groups.length > 1 && meta(...totals, `in ${plural(groups.length, "group")}`),
    shortened(sorted, FIRST_GROUPS, "group", groupItem),
  );
}

/**
 * A daemon that answers, but has no diff to give, has not been lost.
 * @param {unknown} error
 */
function asProblem(error) {
  if (!(error instanceof ApiError && error.fromDaemon) || error.status === 401) throw error;
  return { problem: error.message };
}

/**
 * @param {Session} session
 * @param {string} id
 * @returns {Page}
 */
export function diffPage(session, id) {
  /** @type {(maxAgeMs: number) => Promise<Diff | {problem: string}>} */
  const readDiff = cached(() => getSlow(runPath(id, "diff")).catch(asProblem));
  let hasDiff = false;
  return async () => {
    /** @type {Run} */
    const run = await get(runPath(id));
    // A diff is kept, so that its lines stay where they are while someone reads them. A problem may pass.
    const diff = await readDiff(hasDiff ? Number.POSITIVE_INFINITY : ASK_AGAIN_MS);
    hasDiff = !("problem" in diff);
    const title = `Diff: ${targetOf(run)}`;
    const content = h(
      "div",
      { class: "page" },
      h(
        "div",
        { class: "run heading" },
        h(
          "div",
          { class: "about" },
          h("div", { class: "title" }, h("h1", {}, title), stateBadge(run)),
          meta(h("code", {}, actionOf(run)), triggerText(run.trigger), when(run.created_at)),
          reasonLine(run),
        ),
        h("div", { class: "buttons" }, h("a", { class: "button", href: runLink(run.id) }, "Back to the run")),
      ),
      h(
        "section",
        { class: "card padded" },
        "problem" in diff ? h("p", { class: "problem" }, prose(diff.problem)) : diffView(diff),
      ),
      !actsIn(session.caller, run.pool) && h("p", { class: "note" }, "Only operators see the lines of the user data."),
    );
    return { title, content, moving: false };
  };
}
