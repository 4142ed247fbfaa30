// What is stuck, what is being wiped, who asked for it, and how to stop it.

/** @import {Account, Page, Pool, Run, RunPage, Schedule, Session, State} from "./types.js" */

import { cached, get } from "./api.js";
import { runControls } from "./controls.js";
import { h } from "./dom.js";
import { accountsCard, poolsCard, schedulesCard } from "./fleet.js";
import {
  actionOf,
  between,
  decision,
  HELD,
  isHeld,
  isRollout,
  needsPerson,
  pageLink,
  runLink,
  runPath,
  STATES,
  targetOf,
  triggerText,
  UNFINISHED,
  wipeNote,
} from "./format.js";
import { memberGrid } from "./members.js";
import { alertLine, relatedRuns, statusLines } from "./notes.js";
import { absenceBadge, card, empty, meta, progressBar, reasonLine, runTable, stateBadge, when } from "./parts.js";
import { knownFleet } from "./standings.js";

const LISTED = 12;
const ROLLOUT_LINGERS_MS = 15 * 60_000;
const SLOW_MS = 10_000;
const HALTED_MS = 2500;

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
  return h(
    "li",
    { "data-key": run.id, class: "run" },
    h(
      "div",
      { class: "about" },
      h(
        "div",
        { class: "title" },
        h("a", { class: "target", href: runLink(run.id) }, targetOf(run)),
        stateBadge(run),
        absenceBadge(run),
      ),
      statusLines(run),
      run.halted && h("p", { class: "note" }, "It stays here until it is retried, rolled back or dismissed."),
      meta(
        h("code", {}, actionOf(run)),
        wipeNote(run, session),
        !isRollout(run) && run.pool,
        triggerText(run.trigger),
        when(run.created_at),
        run.state === "awaiting_approval" && ["expires ", when(run.start_by)],
      ),
      reasonLine(run),
      alertLine(run),
      relatedRuns(run),
      progressBar(run),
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
  const urgency = (/** @type {Run} */ run) =>
    run.finished_at ? UNFINISHED.length + (run.halted ? 0 : 1) : UNFINISHED.indexOf(run.state);
  const sorted = all.toSorted((a, b) => urgency(a) - urgency(b) || between(b.created_at, a.created_at));
  // No number of newer runs pushes a halted rollout off the page.
  const shown = sorted.filter((run, index) => index < LISTED || run.halted);
  const first = sorted.find((run) => !shown.includes(run));
  const more = `${all.length - shown.length} more`;
  return [
    h(
      "ul",
      { class: "items" },
      shown.map((run) => runItem(run, session)),
    ),
    first && h("footer", {}, h("a", { href: pageLink("history", { state: first.state }) }, more)),
  ];
}

/**
 * @param {Run[]} open
 * @param {State[]} overflowing
 */
function counters(open, overflowing) {
  const held = open.filter(isHeld);
  /** @type {(count: number, states: State[], label: string) => HTMLElement[]} */
  const figure = (count, states, label) => [
    h("strong", {}, count, states.some((state) => overflowing.includes(state)) && "+"),
    h("span", {}, label),
  ];
  return h(
    "nav",
    { class: "counters", "aria-label": "Unfinished runs" },
    UNFINISHED.map((state) => {
      const count = open.filter((run) => run.state === state && !isHeld(run)).length;
      return h(
        "a",
        { class: "counter", href: pageLink("history", { state }), "data-state": count > 0 ? state : "waiting" },
        figure(count, [state], STATES[state]),
      );
    }),
    held.length > 0 && h("p", { class: "counter", "data-state": "held" }, figure(held.length, ["queued"], HELD)),
  );
}

/**
 * @param {Run[]} active The runs on one server that need no person.
 * @param {Session} session
 */
function activeCard(active, session) {
  const atWork = active.filter((run) => run.state === "running" && !isHeld(run));
  const waiting = active.filter((run) => !atWork.includes(run));
  return h(
    "div",
    { class: "stack", id: "active", "data-key": "active" },
    card(
      "at-work",
      { title: "In progress" },
      atWork.length > 0 ? runList(atWork, session) : empty("No run is at work on a server."),
    ),
    waiting.length > 0 && card("queued", { title: "Waiting to go on" }, runList(waiting, session)),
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
  /** @type {(maxAgeMs: number) => Promise<{runs: Run[]}>} It costs the daemon a read for each server that is left. */
  const readHalted = cached(() => get("halted"));
  let openBefore = "";

  return async () => {
    const [{ open, overflowing }, { runs: halted }, { pools }, [{ schedules }, { accounts }]] = await Promise.all([
      unfinished(),
      readHalted(HALTED_MS),
      /** @type {Promise<{pools: Pool[]}>} */ (get("pools")),
      readSlow(SLOW_MS),
    ]);
    const openNow = [...open, ...halted].map((run) => run.id + run.state).join();
    const changed = openNow !== openBefore;
    const { latest, latestRollouts } = await readPast(changed ? 0 : SLOW_MS);
    openBefore = openNow;

    const ended = (/** @type {Run} */ run) => run.finished_at && !open.some(({ id }) => id === run.id);
    const lingers = (/** @type {Run} */ run) =>
      ended(run) && between(run.finished_at ?? "", null) < ROLLOUT_LINGERS_MS && !decision(run, "dismissed");
    const waiting = open.filter(needsPerson);
    // Of two readings of one rollout, the later in this list is the newer.
    const readings = [
      ...latestRollouts.filter(lingers),
      ...open.filter((run) => isRollout(run) && !needsPerson(run)),
      ...halted,
    ];
    const rollouts = [...new Map(readings.map((run) => [run.id, run])).values()];
    const active = open.filter((run) => !isRollout(run) && !needsPerson(run));
    const recent = latest.filter(ended).slice(0, 6);

    const main = [
      waiting.length > 0 && card("waiting", { title: "Waiting for a decision" }, runList(waiting, session)),
      rollouts.length > 0 && card("rollouts", { title: "Rollouts" }, runList(rollouts, session)),
      activeCard(active, session),
      card(
        "recent",
        { title: "Recently finished", aside: h("a", { href: "#/history" }, "All runs") },
        recent.length > 0 ? runTable(recent) : empty("No run has finished lately."),
      ),
    ];
    const side = [
      poolsCard(pools, open, knownFleet(session), session),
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
    const toDo = waiting.length + halted.length;
    return {
      title: toDo > 0 ? `(${toDo}) Overview` : "Overview",
      content,
      moving: open.length > 0,
    };
  };
}
