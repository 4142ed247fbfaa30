// The dialogs that hold runs back and release them: Freeze, Unfreeze and a pool's Reset.

/** @import {Offer, Question} from "./confirm.js" */
/** @import {Freeze, Pool, Run, RunPage, ServerName, Session, Slot} from "./types.js" */

import { get, send } from "./api.js";
import { h } from "./dom.js";
import { actionOf, isRollout, plural, runLink, runPath, targetOf, triggerText, wipes } from "./format.js";
import { meta, nameList, shortened, when } from "./parts.js";
import { erases, isToCome, named, namesOf, refuseUnseen, serverOf } from "./stakes.js";

/** @typedef {{run: Run, servers: ServerName[]}} Released With the servers that it has still to work on. */

const FIRST_RUNS = 8;

async function unfinishedRuns() {
  /** @type {Run[]} */
  const runs = [];
  /** @type {string | null} */
  let cursor = null;
  do {
    /** @type {RunPage} */
    const page = await get("runs", { unfinished: "true", limit: "500", ...(cursor && { cursor }) });
    runs.push(...page.runs);
    cursor = page.next;
  } while (cursor);
  return runs.filter((run) => ["queued", "running"].includes(run.state) && !run.cancel_requested);
}

/**
 * While its members are at work a rollout has met no hold yet, but its next member would.
 * @param {Run} run
 */
function isUnderWay(run) {
  return isRollout(run) && run.state === "running";
}

/**
 * The runs that are held and those that queue behind them. A rollout stands for its members.
 * @param {(run: Run) => unknown} isHeld
 * @returns {Promise<Released[]>}
 */
async function released(isHeld) {
  const runs = await unfinishedRuns();
  const held = runs.filter(isHeld);
  const locked = new Set(held.map((run) => run.server_id));
  const going = [...held, ...runs.filter((run) => run.waits_for === "lock" && locked.has(run.server_id))];
  const goingIds = new Set(going.map((run) => run.id));
  const open = new Set(runs.map((run) => run.id));
  const listed = new Set(going.map((run) => (run.parent && open.has(run.parent) ? run.parent : run.id)));
  const serversOf = (/** @type {Run} */ run) =>
    isRollout(run)
      ? run.members.filter((member) => isToCome(member) || goingIds.has(member.run_id ?? ""))
      : [serverOf(run)];
  const all = runs.filter((run) => listed.has(run.id)).map((run) => ({ run, servers: serversOf(run) }));
  return all.filter(({ servers }) => servers.length > 0).reverse();
}

/** @param {Released} released */
function releasedItem({ run, servers }) {
  return h(
    "div",
    {},
    h("a", { href: runLink(run.id) }, targetOf(run)),
    meta(h("code", {}, actionOf(run)), triggerText(run.trigger), when(run.created_at)),
    isRollout(run) && nameList(namesOf(servers)),
  );
}

/**
 * The servers that these runs erase, each once.
 * @param {Released[]} runs
 * @param {Session} session
 */
function erasedBy(runs, session) {
  const servers = runs.flatMap(({ run, servers }) => (wipes(run, session) ? servers : []));
  return [...new Map(servers.map((server) => [server.server_id, server])).values()];
}

/**
 * Lists what lifting a hold releases. A hold's question does not change when more runs come to wait for it, so the
 * list is read once more before the request.
 * @param {(run: Run) => unknown} isHeld
 * @param {Session} session
 * @param {{verb: string, done: string, lift: () => Promise<unknown>}} hold
 * @returns {Promise<Offer>}
 */
async function releaseOffer(isHeld, session, { verb, done, lift }) {
  const runs = await released(isHeld);
  const shown = erasedBy(runs, session);
  const danger = shown.length > 0;
  const list = [
    danger && erases(namesOf(shown), { lead: "This lets waiting runs erase" }),
    h("p", {}, `It releases ${plural(runs.length, "run")}, within the pools' limits:`),
    h("div", { class: "released" }, shortened(runs, FIRST_RUNS, "run", releasedItem)),
  ];
  async function act() {
    await refuseUnseen(shown, async () => erasedBy(await released(isHeld), session));
    return lift();
  }
  return {
    body: runs.length > 0 ? list : [h("p", {}, "No run is waiting for this.")],
    answer: { verb, danger, done, act },
  };
}

/** @type {() => Question} */
export const freeze = () => ({
  title: "Freeze all wipes?",
  offer: {
    body: [
      h("p", {}, "No new wipe starts, whatever asks for it, until an operator unfreezes."),
      h(
        "p",
        {},
        "A rollout that has begun pauses. New requests from the CLI and Terraform are refused, and all others wait.",
      ),
      h("p", {}, "Wipes that the cloud has already accepted go on to their end."),
    ],
    answer: { verb: "Freeze", done: "Wipes are frozen.", act: () => send("PUT", "freeze") },
  },
});

/**
 * @param {Session} session
 * @returns {Promise<Offer>}
 */
async function unfreezeOffer(session) {
  // Before the runs, so that the question is never newer than the list.
  /** @type {Freeze} */
  const { frozen, by, since, question } = await get("freeze");
  if (!frozen) return { body: [h("p", {}, "Wipes are no longer frozen.")] };
  // Whatever a wipe is doing or waiting for now, it meets the freeze before it is sent.
  const isHeld = (/** @type {Run} */ run) => wipes(run, session) && !run.wipe_sent;
  const lift = () => send("DELETE", question ? `freeze?${new URLSearchParams({ question })}` : "freeze");
  const { body, answer } = await releaseOffer(isHeld, session, {
    verb: "Unfreeze",
    done: "Wipes are allowed again.",
    lift,
  });
  return { body: [by && since && h("p", { class: "note" }, `Frozen by “${by}” `, when(since), "."), ...body], answer };
}

/** @type {(session: Session) => Question} */
export const unfreeze = (session) => ({
  title: "Allow wipes again?",
  offer: { read: () => unfreezeOffer(session), failed: "What the freeze holds could not be read" },
});

/** @param {Pool} pool */
export function canReset(pool) {
  return pool.breaker_tripped || pool.unavailable.some((slot) => slot.broken);
}

/**
 * From its run, which costs no request at a cloud. The run may have expired.
 * @param {Slot} slot
 * @returns {Promise<string>}
 */
function nameIn({ run_id, server_id }) {
  return get(runPath(run_id)).then(targetOf, () => server_id);
}

/**
 * @param {string} name
 * @param {Session} session
 * @returns {Promise<Offer>}
 */
async function resetOffer(name, session) {
  /** @type {{pools: Pool[]}} */
  const { pools } = await get("pools");
  const pool = pools.find((pool) => pool.name === name);
  if (!pool || !canReset(pool)) return { body: [h("p", {}, "Nothing is left to reset.")] };
  const isHeld = (/** @type {Run} */ run) =>
    run.waits_for === "breaker" || run.waits_for === "slot" || (pool.breaker_tripped && isUnderWay(run));
  const lift = () => send("POST", `pools/${encodeURIComponent(name)}/reset`, { question: pool.question });
  const [broken, { body, answer }] = await Promise.all([
    Promise.all(pool.unavailable.filter((slot) => slot.broken).map(nameIn)),
    releaseOffer((run) => run.pool === name && isHeld(run), session, {
      verb: "Reset",
      done: "The pool is reset.",
      lift,
    }),
  ]);
  return {
    body: [
      h("p", {}, "This repairs nothing. The breaker forgets its failures."),
      named("broken", `${plural(broken.length, "broken server")} will no longer count as unavailable.`, broken),
      ...body,
    ],
    answer,
  };
}

/** @type {(pool: Pool, session: Session) => Question} */
export const reset = ({ name }, session) => ({
  title: `Reset the pool ${name}?`,
  offer: { read: () => resetOffer(name, session), failed: "What waits for this pool could not be read" },
});
