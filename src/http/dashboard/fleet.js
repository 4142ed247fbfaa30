// The overview's side column: pools, schedules and accounts.

/** @import {Fleet} from "./standings.js" */
/** @import {Account, Pool, Run, Schedule, Session} from "./types.js" */

import { resetControl } from "./controls.js";
import { h } from "./dom.js";
import { CLOUDS, pageLink, plural, relative, runLink, shortTime } from "./format.js";
import { badge, bar, card, empty, meta, prose, when } from "./parts.js";
import { STANDINGS } from "./standings.js";

/**
 * @param {Pool} pool
 * @param {Run[]} waiting
 * @param {Fleet} fleet
 */
function health(pool, waiting, { errors }) {
  if (pool.breaker_tripped) return badge("failed", "Breaker tripped");
  if (waiting.some((run) => run.pool === pool.name && run.state === "needs_attention")) {
    return badge("needs_attention", "Needs attention");
  }
  if (pool.unavailable.some((slot) => slot.broken)) return badge("needs_attention", "Degraded");
  if (errors?.some((error) => error.pool === pool.name)) return badge("unknown", "Not read");
  return pool.unavailable.length > 0 ? badge("running", "Changing") : badge("succeeded", "Healthy");
}

/**
 * @param {Pool} pool
 * @param {Fleet} fleet
 */
function standings(pool, { servers, errors, problem }) {
  if (!servers) return [h("p", { class: "note" }, problem ?? "Reading its servers…")];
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
  return [bar(groups), h("p", { class: "legend" }, links.length > 0 ? links : "It has no server."), failure];
}

/**
 * @param {Pool} pool
 * @param {Run[]} waiting
 * @param {Fleet} fleet
 * @param {Session} session
 */
function poolItem(pool, waiting, fleet, session) {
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
      health(pool, waiting, fleet),
    ),
    standings(pool, fleet),
    h(
      "dl",
      { class: "facts" },
      limits.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [])),
    ),
    resetControl(pool, session),
  );
}

/**
 * @param {Pool[]} pools
 * @param {Run[]} waiting The runs that wait for a person.
 * @param {Fleet} fleet
 * @param {Session} session
 */
export function poolsCard(pools, waiting, fleet, session) {
  const items = pools.map((pool) => poolItem(pool, waiting, fleet, session));
  return card(
    "pools",
    { title: "Pools" },
    items.length > 0
      ? h("ul", { class: "items" }, items)
      : empty("No pool is configured, so this daemon acts on no server."),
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
