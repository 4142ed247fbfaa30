// Which page an address names.

/** @import {Page, Session} from "./types.js" */

import { ApiError } from "./api.js";
import { auditPage } from "./audit.js";
import { diffPage } from "./diff.js";
import { pageLink } from "./format.js";
import { badLink, notice } from "./frame.js";
import { historyPage } from "./history.js";
import { overviewPage } from "./overview.js";
import { runPage } from "./run.js";
import { serversPage } from "./servers.js";

/** @typedef {ReturnType<typeof address>} Address */

export function address() {
  const url = new URL(`http://page/${location.hash.replace(/^#\/?/, "")}`);
  const [section = "", id, below] = url.pathname.slice(1).split("/");
  return { hash: location.hash, path: url.pathname, section, id, below, query: Object.fromEntries(url.searchParams) };
}

/**
 * @param {Address} address
 * @param {Session} session
 * @returns {Page}
 */
function pageOf({ section, id, below, query }, session) {
  if (section === "") return overviewPage(session);
  if (section === "history") return historyPage(query);
  if (section === "servers") return serversPage(session, query);
  if (section === "audit") return auditPage(query);
  if (section === "runs" && id) return below === "diff" ? diffPage(session, id) : runPage(session, id);
  return async () => notice("No such page", "The address names no page of the dashboard.");
}

/**
 * A wrong address is a page of its own. Any other failure means that the daemon cannot be read.
 * @param {Address} address
 * @param {Session} session
 * @returns {Page}
 */
export function route(address, session) {
  const page = pageOf(address, session);
  return () =>
    page().catch((error) => {
      // The daemon's own words are for someone who writes a request.
      if (!(error instanceof ApiError && error.fromDaemon && [400, 404].includes(error.status))) throw error;
      if (address.id) return notice("Not found", "No run has this id, or the history no longer keeps it.");
      if (Object.keys(address.query).length === 0) throw error;
      return badLink("It asks for a filter or a page that does not exist.", pageLink(address.section, {}));
    });
}
