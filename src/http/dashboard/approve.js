// The dialog that lets a run start.

/** @import {Offer, Question} from "./confirm.js" */
/** @import {Diff, Freeze, Run, Session} from "./types.js" */

import { get, getSlow } from "./api.js";
import { diffView } from "./diff.js";
import { h } from "./dom.js";
import { isRollout, plural, runPath, wipes } from "./format.js";
import { decide, erases, named, namesOf, serverOf, summary } from "./stakes.js";

/**
 * A server that the diff leaves out counts as erased.
 * @param {Run} run
 * @param {Diff} diff
 */
function stakes(run, diff) {
  const spared = diff.groups.flatMap((group) => (group.effect === "wipe" ? [] : group.servers));
  const sparedIds = new Set(spared.map((server) => server.server_id));
  const servers = isRollout(run) ? run.members : [serverOf(run)];
  const erased = servers.filter((server) => !sparedIds.has(server.server_id));
  if (erased.length === 0)
    return [erases(namesOf(spared), { lead: "If they differ by then, this erases", atMost: true })];
  const words = `As things stand it spares ${plural(spared.length, "server")}. Each is checked again at its turn.`;
  return [erases(namesOf(erased)), named("spared", words, namesOf(spared))];
}

/**
 * @param {Run} run
 * @param {Session} session
 * @returns {Promise<Offer>}
 */
async function offer(run, session) {
  /** @type {[Diff, Freeze]} */
  const [diff, { frozen }] = await Promise.all([getSlow(runPath(run.id, "diff")), get("freeze")]);
  const danger = wipes(run, session);
  return {
    body: [
      danger && stakes(run, diff),
      diffView({ ...diff, warnings: [...new Set([...run.warnings, ...diff.warnings])] }),
      h("details", {}, h("summary", {}, "The whole input"), h("pre", {}, JSON.stringify(run.input, null, 2))),
      danger && frozen
        ? h("p", { class: "caution" }, "Wipes are frozen. It starts only after the freeze, with exactly this input.")
        : h("p", {}, "It starts with exactly this input, as soon as its pool's limits allow."),
    ],
    answer: { verb: "Approve", danger, done: "Approved.", act: () => decide(run, "approve") },
  };
}

/** @type {(run: Run, session: Session) => Question} */
export const approve = (run, session) => ({
  title: isRollout(run) ? "Approve this rollout?" : "Approve this run?",
  about: summary(run),
  wide: true,
  offer: { read: () => offer(run, session), failed: "The diff could not be read, so this cannot be approved here" },
});
