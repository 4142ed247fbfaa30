// The servers' standings, which the overview and the servers page share.

/** @import {RunPage, Server, Session, Standing, Status} from "./types.js" */

import { get, getSlow, messageOf } from "./api.js";

/** @typedef {Partial<Status> & {problem?: string}} Fleet */

/** @type {Record<Standing, string>} */
export const STANDINGS = {
  current: "Current",
  changing: "Changing",
  behind: "Behind",
  drifted: "Drifted",
  in_doubt: "In doubt",
  gone: "Gone",
  no_pool: "In no pool",
  unknown: "Unknown",
};

const QUIET_MS = 120_000;
const CHANGED_MS = 15_000;

/** @type {Fleet} */
let fleet = {};
let askedAt = 0;
let stale = false;
/** @type {{asking?: boolean, at?: string, problem?: string}} */
let live = {};
/** @type {Map<string, Standing>} By `versionOf`: what only a live read shows, and an ordinary one would undo. */
let seenLive = new Map();

/** Notes that a run started or ended, which may have changed a server's standing. */
export function fleetChanged() {
  stale = true;
}

/**
 * Changes when the server is rebuilt or adopted.
 * @param {Server} server
 */
function versionOf({ account, server_id, run_id, reached_at }) {
  return JSON.stringify([account, server_id, run_id, reached_at]);
}

/**
 * The API calls a server in doubt from the start of its wipe. While that run is going well, this is no cause for alarm.
 * @param {Promise<Status>} reading
 * @returns {Promise<Status>}
 */
async function withChanging(reading) {
  /** @type {[Status, RunPage]} */
  const [status, { runs }] = await Promise.all([reading, get("runs", { state: "running", limit: "500" })]);
  const running = new Set(runs.map((run) => run.id));
  for (const server of status.servers) {
    if (server.standing === "in_doubt" && running.has(server.run_id ?? "")) server.standing = "changing";
  }
  return status;
}

/**
 * The servers as last read. Reading them costs requests at the clouds, so it is rare, and it happens in the
 * background: a cloud that is down must not hold up the rest of a page.
 * @param {Session} session
 * @returns {Fleet}
 */
export function knownFleet(session) {
  if (Date.now() - askedAt > (stale || fleet.problem ? CHANGED_MS : QUIET_MS)) {
    askedAt = Date.now();
    stale = false;
    withChanging(getSlow("status"))
      .catch((error) => ({ problem: messageOf(error) }))
      .then((/** @type {Fleet} */ reply) => {
        fleet = reply;
        session.refresh();
      });
  }
  const servers = fleet.servers?.map((server) => ({
    ...server,
    standing: seenLive.get(versionOf(server)) ?? server.standing,
  }));
  return { ...fleet, servers };
}

/** How the last `askClouds` went. */
export function liveRead() {
  return live;
}

/**
 * Compares every server with what its cloud shows. That costs more requests, so only a press calls this.
 * @param {Session} session
 */
export async function askClouds(session) {
  if (live.asking) return;
  live = { at: live.at, asking: true };
  session.refresh();
  try {
    const status = await withChanging(getSlow("status", { live: "true" }));
    const found = status.servers.filter(({ standing }) => standing === "drifted" || standing === "gone");
    seenLive = new Map(found.map((server) => [versionOf(server), server.standing]));
    fleet = status;
    askedAt = Date.now();
    // The next ordinary read may list these servers again, although nobody has compared them.
    const missed = [...new Set(status.errors.map(({ pool }) => pool ?? "those in no pool"))].join(", ");
    live = { at: new Date().toISOString(), problem: missed && `Not every server was compared: ${missed}.` };
  } catch (error) {
    live = { at: live.at, problem: messageOf(error) };
  }
  session.refresh();
}
