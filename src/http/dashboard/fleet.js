// The overview's side column: pools, schedules and accounts.

/** @import {Fleet} from "./standings.js" */
/** @import {Account, Pool, Run, Schedule, Session, Slot} from "./types.js" */

import { resetControl } from "./controls.js";
import { h } from "./dom.js";
import { CLOUDS, HELD, isHeld, pageLink, plural, relative, runLink, shortTime } from "./format.js";
import { badge, bar, card, empty, factList, meta, prose, when } from "./parts.js";
import { ageLine, STANDINGS } from "./standings.js";

/** The standings that keep a pool from being healthy, the worst first. */
const TROUBLES = { in_doubt: "unrepaired", gone: "gone", drifted: "drifted" };

/**
 * @param {Pool} pool
 * @param {Run[]} open
 * @param {Fleet} fleet
 */
function health(pool, open, { servers, errors, outdated }) {
  if (pool.breaker_tripped) return badge("failed", "Breaker tripped");
  if (open.some((run) => run.pool === pool.name && run.state === "needs_attention")) {
    return badge("needs_attention", "Needs attention");
  }
  if (pool.unavailable.some((slot) => slot.broken)) return badge("needs_attention", "Degraded");
  if (!servers || outdated || errors?.some((error) => error.pool === pool.name)) return badge("unknown", "Not read");
  const members = servers.filter((server) => server.pool === pool.name);
  // A reset frees a broken server's slot and repairs nothing. One that has a slot here is in a run's hands.
  const atRest = members.filter((server) => !pool.unavailable.some((slot) => slot.server_id === server.server_id));
  for (const [standing, word] of Object.entries(TROUBLES)) {
    const count = atRest.filter((server) => server.standing === standing).length;
    if (count > 0) return badge(standing, `${count} ${word}`);
  }
  const isFrozen = (/** @type {Slot} */ slot) => open.some((run) => run.id === slot.run_id && isHeld(run));
  if (pool.unavailable.length > 0 && pool.unavailable.every(isFrozen)) return badge("held", HELD);
  if (atRest.some(({ standing }) => standing === "changing") || pool.unavailable.length > 0) {
    return badge("running", "Changing");
  }
  return members.length > 0 ? badge("succeeded", "Healthy") : badge("unknown", "Empty");
}

/**
 * @param {Pool} pool
 * @param {Fleet} fleet
 */
function standings(pool, { servers, errors, problem, outdated }) {
  if (!servers) return [h("p", { class: "note" }, prose(problem ?? "Reading its servers…"))];
  const members = servers.filter((server) => server.pool === pool.name);
  const error = errors?.find((error) => error.pool === pool.name);
  const failure = error && h("p", { class: "note problem" }, prose(error.message));
  if (failure && members.length === 0) return [failure];
  let from = 0;
  const groups = Object.entries(STANDINGS).flatMap(([standing, label]) => {
    const count = members.filter((server) => server.standing === standing).length;
    const size = count / members.length;
    from += size;
    return count > 0 ? [{ state: standing, from: from - size, size, text: `${count} ${label.toLowerCase()}` }] : [];
  });
  const links = groups.map(({ state, text }) =>
    h("a", { href: pageLink("servers", { pool: pool.name, standing: state }), "data-state": state }, text),
  );
  const legend = h("p", { class: "legend" }, links.length > 0 ? links : "It has no server.");
  return [h("div", { class: outdated ? "standings outdated" : "standings" }, bar(groups), legend), failure];
}

/**
 * @param {Pool} pool
 * @param {Run[]} open
 * @param {Fleet} fleet
 * @param {Session} session
 */
function poolItem(pool, open, fleet, session) {
  const nameOf = (/** @type {string} */ id) =>
    fleet.servers?.find((server) => server.pool === pool.name && server.server_id === id)?.server_name ?? id;
  const broken = pool.unavailable
    .filter((slot) => slot.broken)
    .map((slot) => h("a", { href: runLink(slot.run_id) }, nameOf(slot.server_id)));
  const opens = pool.window_opens_at ? ["Opens ", when(pool.window_opens_at)] : "Closed";
  /** @type {[string, import("./dom.js").Child][]} */
  const limits = [
    ["Unavailable", `${pool.unavailable.length} of ${pool.max_unavailable} allowed`],
    ["Broken", broken.length > 0 && meta(...broken)],
    ["Waiting", pool.waiting > 0 && plural(pool.waiting, "run")],
    ["Breaker", `${pool.recent_failures} of ${plural(pool.breaker_failures, "failure")}`],
    ["Window", !pool.window_open && opens],
    ["Approval", pool.approval && "Required"],
  ];
  return h(
    "li",
    { "data-key": pool.name },
    h(
      "div",
      { class: "line" },
      h("a", { class: "target", href: pageLink("history", { pool: pool.name }) }, pool.name),
      health(pool, open, fleet),
    ),
    standings(pool, fleet),
    factList(limits),
    resetControl(pool, session),
  );
}

/**
 * @param {Pool[]} pools
 * @param {Run[]} open The unfinished runs.
 * @param {Fleet} fleet
 * @param {Session} session
 */
export function poolsCard(pools, open, fleet, session) {
  const items = pools.map((pool) => poolItem(pool, open, fleet, session));
  return card(
    "pools",
    { title: "Pools" },
    items.length > 0
      ? h("ul", { class: "items" }, items)
      : empty("No pool is configured, so this daemon acts on no server."),
    items.length > 0 && fleet.readAt && h("footer", {}, ageLine(fleet)),
  );
}

/** @param {Schedule} schedule */
function scheduleItem({ name, pool, action, cron, timezone, next, last_run_id, last_success, missed }) {
  const [first] = next;
  return h(
    "li",
    { "data-key": name },
    h("div", { class: "line" }, h("strong", {}, name), first && h("span", { class: "note" }, relative(first))),
    meta(h("code", {}, action), pool, [h("code", {}, cron), ` ${timezone}`]),
    h(
      "ol",
      { class: "times", "aria-label": "Next times" },
      next.slice(0, 3).map((time) => h("li", {}, h("time", { datetime: time }, shortTime(time)))),
    ),
    (last_run_id || missed > 0) &&
      meta(
        last_run_id && h("a", { href: runLink(last_run_id) }, "Last run"),
        last_success && ["last succeeded ", when(last_success)],
        missed > 0 && `${missed} missed`,
      ),
  );
}

/** @param {Schedule[]} schedules */
export function schedulesCard(schedules) {
  return card(
    "schedules",
    { title: "Schedules" },
    schedules.length > 0 ? h("ul", { class: "items" }, schedules.map(scheduleItem)) : empty("Nothing is scheduled."),
  );
}

/** @param {Account} account */
function accountItem({ name, cloud, allowance: { remaining, limit } }) {
  const size = limit > 0 ? Math.min(1, remaining / limit) : 0;
  return h(
    "li",
    { "data-key": name },
    h(
      "div",
      { class: "line" },
      h("span", {}, h("strong", {}, name), " ", h("span", { class: "note" }, CLOUDS[cloud] ?? cloud)),
      h("span", { class: "note" }, `${remaining.toLocaleString()} of ${limit.toLocaleString()}`),
    ),
    bar([{ state: size < 0.2 ? "needs_attention" : "queued", from: 0, size }]),
  );
}

/** @param {Account[]} accounts */
export function accountsCard(accounts) {
  return card(
    "accounts",
    { title: "API requests left" },
    accounts.length > 0 ? h("ul", { class: "items" }, accounts.map(accountItem)) : empty("No account is configured."),
  );
}
