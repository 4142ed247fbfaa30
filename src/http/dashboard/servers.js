// Each server against its pool's input.

/** @import {Page, RunPage, Server, Session, Standing} from "./types.js" */

import { get, messageOf } from "./api.js";
import { h } from "./dom.js";
import { pageLink, plural, runLink } from "./format.js";
import { badge, empty, filterChoice, filterForm, meta, table, when } from "./parts.js";

/** @typedef {{servers?: Server[], problem?: string}} Fleet */

/** @type {Record<Standing, string>} */
export const STANDINGS = {
  current: "Current",
  changing: "Changing",
  behind: "Behind",
  in_doubt: "In doubt",
  unknown: "Unknown",
};

const QUIET_MS = 120_000;
const CHANGED_MS = 15_000;

/** @type {Fleet} */
let fleet = {};
let askedAt = 0;
let stale = false;

/** Notes that a run started or ended, which may have changed a server's standing. */
export function fleetChanged() {
  stale = true;
}

/**
 * The API calls a server in doubt from the start of its wipe. While that run is going well, this is no cause for alarm.
 * @returns {Promise<Fleet>}
 */
async function readFleet() {
  /** @type {[{servers: Server[]}, RunPage]} */
  const [{ servers }, { runs }] = await Promise.all([get("status"), get("runs", { state: "running", limit: "500" })]);
  const running = new Set(runs.map((run) => run.id));
  for (const server of servers) {
    if (server.standing === "in_doubt" && running.has(server.run_id ?? "")) server.standing = "changing";
  }
  return { servers };
}

/**
 * The servers as last read. Reading them costs requests at the clouds, so it is rare, and it happens in the
 * background: a cloud that is down must not hold up the rest of a page.
 * @param {Session} session
 */
export function knownFleet(session) {
  if (Date.now() - askedAt > (stale || fleet.problem ? CHANGED_MS : QUIET_MS)) {
    askedAt = Date.now();
    stale = false;
    readFleet()
      .catch((error) => ({ problem: messageOf(error) }))
      .then((/** @type {Fleet} */ reply) => {
        fleet = reply;
        session.refresh();
      });
  }
  return fleet;
}

/** @param {string | null} revision */
function short(revision) {
  return revision ? h("code", { title: revision }, revision.slice(0, 12)) : "–";
}

/** @param {Server} server */
function row(server) {
  const since = server.standing === "current" ? server.reached_at : server.behind_since;
  return {
    key: `${server.account} ${server.server_id}`,
    cells: [
      badge(server.standing, STANDINGS[server.standing]),
      [
        h("a", { class: "target", href: pageLink("history", { server: server.server_id }) }, server.server_name),
        meta(server.account, `id ${server.server_id}`),
      ],
      server.pool,
      short(server.reached),
      short(server.wanted),
      since && when(since),
      server.run_id && h("a", { href: runLink(server.run_id) }, "Last run"),
    ],
  };
}

/**
 * @param {Session} session
 * @param {Record<string, string>} query
 * @returns {Page}
 */
export function serversPage(session, { pool, standing }) {
  fleetChanged();
  return async () => {
    if (fleet.servers?.some((server) => server.standing === "changing")) fleetChanged();
    const { servers, problem } = knownFleet(session);
    const pools = Object.fromEntries(
      (servers ?? []).flatMap((server) => (server.pool ? [[server.pool, server.pool]] : [])),
    );
    const shown = servers?.filter(
      (server) => (!pool || server.pool === pool) && (!standing || server.standing === standing),
    );
    const columns = ["State", "Target", "Pool", "Reached", "Wanted", "Since", "Run"];
    const content = h(
      "div",
      { class: "page" },
      h(
        "div",
        { class: "line" },
        h("h1", {}, "Servers"),
        shown && h("p", { class: "note" }, plural(shown.length, "server")),
      ),
      filterForm(
        (query) => pageLink("servers", query),
        filterChoice("Pool", "pool", pools, pool),
        filterChoice("State", "standing", STANDINGS, standing),
      ),
      h(
        "section",
        { class: "card" },
        shown?.length
          ? table("servers", columns, shown.map(row))
          : empty(problem ?? (shown ? "No server matches." : "Reading the clouds…")),
      ),
    );
    return { title: "Servers", content, moving: false };
  };
}
