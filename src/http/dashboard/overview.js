// What is stuck, what is being wiped, who asked for it, and how to stop it.

/** @import {Account, Page, Pool, Run, RunPage, Schedule, Session, State} from "./types.js" */

import { cached, get } from "./api.js";
import { runControls } from "./controls.js";
import { h } from "./dom.js";
import { accountsCard, poolsCard, schedulesCard } from "./fleet.js";
import {
  actionOf,
  between,
  isRollout,
  pageLink,
  runLink,
  runPath,
  STATES,
  statusLine,
  targetOf,
  triggerText,
  wipeNote,
} from "./format.js";
import { bar, card, empty, memberGrid, meta, prose, reasonLine, runTable, stateBadge, when } from "./parts.js";
import { fleetChanged, knownFleet } from "./standings.js";

/** @type {State[]} Most urgent first. */
const UNFINISHED = ["needs_attention", "awaiting_approval", "running", "queued"];
const LISTED = 12;
const ROLLOUT_LINGERS_MS = 15 * 60_000;
const SLOW_MS = 10_000;

/**
 * @param {Record<string, string>} query
 * @returns {Promise<RunPage>}
 */
function runs(query) {
  return get("runs", query);
}

/** The unfinished runs, and the states of which there are more than one page. */
async function unfinished() {
  const all = await runs({ unfinished: "true", limit: "200" });
  if (!all.next) return { open: all.runs, overflowing: [] };
  // A long queue must not push an old, stuck run off the page.
  const pages = await Promise.all(UNFINISHED.map((state) => runs({ state, limit: "200" })));
  const byId = new Map(pages.flatMap((page) => page.runs).map((run) => [run.id, run]));
  return { open: [...byId.values()], overflowing: UNFINISHED.filter((_, index) => pages[index]?.next) };
}

/** The newest runs, and the rollouts among or above them. A search by action might read the whole history. */
async function past() {
  const latest = (await runs({ limit: "40" })).runs;
  const ids = new Set(latest.flatMap((run) => (isRollout(run) ? run.id : (run.parent ?? []))));
  /** @type {PromiseSettledResult<Run>[]} */
  const found = await Promise.allSettled([...ids].slice(0, 2).map((id) => get(runPath(id))));
  return { latest, latestRollouts: found.flatMap((result) => (result.status === "fulfilled" ? result.value : [])) };
}

/**
 * @param {Run} run
 * @param {Session} session
 */
function runItem(run, session) {
  const percent = run.state === "running" ? run.progress?.percent : null;
  return h(
    "li",
    { "data-key": run.id, class: "run" },
    h(
      "div",
      { class: "about" },
      h("div", { class: "title" }, h("a", { class: "target", href: runLink(run.id) }, targetOf(run)), stateBadge(run)),
      h("p", { class: "status" }, prose(statusLine(run))),
      meta(
        h("code", {}, actionOf(run)),
        wipeNote(run, session),
        !isRollout(run) && run.pool,
        triggerText(run.trigger),
        when(run.created_at),
        run.state === "awaiting_approval" && ["expires ", when(run.start_by)],
      ),
      reasonLine(run),
      percent != null && bar([{ state: "running", from: 0, size: percent / 100 }]),
    ),
    runControls(run, session),
    memberGrid(run),
  );
}

/**
 * @param {Run[]} all
 * @param {Session} session
 */
function runList(all, session) {
  const urgency = (/** @type {Run} */ run) => (run.finished_at ? UNFINISHED.length : UNFINISHED.indexOf(run.state));
  const sorted = all.toSorted((a, b) => urgency(a) - urgency(b) || between(b.created_at, a.created_at));
  const first = sorted[LISTED];
  return [
    h(
      "ul",
      { class: "items" },
      sorted.slice(0, LISTED).map((run) => runItem(run, session)),
    ),
    first &&
      h("footer", {}, h("a", { href: pageLink("history", { state: first.state }) }, `${all.length - LISTED} more`)),
  ];
}

/**
 * @param {Run[]} open
 * @param {State[]} overflowing
 */
function counters(open, overflowing) {
  return h(
    "nav",
    { class: "counters", "aria-label": "Unfinished runs" },
    UNFINISHED.map((state) => {
      const count = open.filter((run) => run.state === state).length;
      return h(
        "a",
        { class: "counter", href: pageLink("history", { state }), "data-state": count > 0 ? state : "waiting" },
        h("strong", {}, count, overflowing.includes(state) && "+"),
        h("span", {}, STATES[state]),
      );
    }),
  );
}

/**
 * @param {Session} session
 * @returns {Page}
 */
export function overviewPage(session) {
  const readPast = cached(past);
  /** @type {(maxAgeMs: number) => Promise<[{schedules: Schedule[]}, {accounts: Account[]}]>} */
  const readSlow = cached(() => Promise.all([get("schedules"), get("accounts")]));
  let openBefore = "";

  return async () => {
    const [{ open, overflowing }, { pools }, [{ schedules }, { accounts }]] = await Promise.all([
      unfinished(),
      /** @type {Promise<{pools: Pool[]}>} */ (get("pools")),
      readSlow(SLOW_MS),
    ]);
    const openNow = open.map((run) => run.id + run.state).join();
    const changed = openNow !== openBefore;
    if (changed) fleetChanged();
    const { latest, latestRollouts } = await readPast(changed ? 0 : SLOW_MS);
    openBefore = openNow;

    const ended = (/** @type {Run} */ run) => run.finished_at && !open.some(({ id }) => id === run.id);
    const needsPerson = (/** @type {Run} */ run) => ["needs_attention", "awaiting_approval"].includes(run.state);
    const waiting = open.filter(needsPerson);
    const rollouts = [
      ...open.filter((run) => isRollout(run) && !needsPerson(run)),
      ...latestRollouts.filter((run) => ended(run) && between(run.finished_at ?? "", null) < ROLLOUT_LINGERS_MS),
    ];
    const active = open.filter((run) => !isRollout(run) && !needsPerson(run));
    const recent = latest.filter(ended).slice(0, 6);

    const main = [
      waiting.length > 0 && card("waiting", { title: "Waiting for a decision" }, runList(waiting, session)),
      rollouts.length > 0 && card("rollouts", { title: "Rollouts" }, runList(rollouts, session)),
      card(
        "active",
        { title: "In progress" },
        active.length > 0 ? runList(active, session) : empty("No server is being changed."),
      ),
      card(
        "recent",
        { title: "Recently finished", aside: h("a", { href: "#/history" }, "All runs") },
        recent.length > 0 ? runTable(recent) : empty("No run has finished lately."),
      ),
    ];
    const side = [
      poolsCard(pools, waiting, knownFleet(session), session),
      schedulesCard(schedules),
      accountsCard(accounts),
    ];
    const content = h(
      "div",
      { class: "page" },
      h("h1", { class: "visually-hidden" }, "Overview"),
      counters(open, overflowing),
      h("div", { class: "columns" }, h("div", { class: "stack" }, main), h("div", { class: "stack" }, side)),
    );
    return {
      title: waiting.length > 0 ? `(${waiting.length}) Overview` : "Overview",
      content,
      moving: open.length > 0,
    };
  };
}
