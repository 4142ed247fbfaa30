// The dialog that stops a run, and says what that does to its rollout.

/** @import {Answer, Offer, Question} from "./confirm.js" */
/** @import {Run, Session} from "./types.js" */

import { get } from "./api.js";
import { h } from "./dom.js";
import { isRollout, plural, runLink, runPath, wipes } from "./format.js";
import { control, isToCome, named, namesOf, summary } from "./stakes.js";

const STOPS = "It stops before its next call to the cloud. A call that was already sent cannot be recalled.";

/**
 * @param {Run} run
 * @param {string} verb
 * @param {string} [done]
 * @returns {Answer}
 */
function cancelling(run, verb, done = "Asked it to stop.") {
  return { verb, done, act: () => control(run, "cancel") };
}

/**
 * @param {Run} rollout
 * @param {Session} session
 * @returns {Offer}
 */
function rolloutOffer(rollout, session) {
  const left = namesOf(rollout.members.filter(isToCome));
  const working = namesOf(rollout.members.filter(({ state }) => state === "running"));
  const ending = wipes(rollout, session)
    ? ", wipe included. To spare one whose wipe is not sent yet, cancel its own run."
    : ".";
  return {
    body: [
      h("p", {}, "No further server is started."),
      named("working", `Work on ${plural(working.length, "server")} goes on to its end${ending}`, working),
      named("left", `It has not reached ${plural(left.length, "server")}.`, left),
    ],
    answer: cancelling(rollout, "Cancel the rollout"),
  };
}

/**
 * @param {Run} run
 * @param {Run} rollout Unfinished.
 * @returns {Offer}
 */
function memberOffer(run, rollout) {
  if (run.busy) {
    const words = ". It is busy, so cancelling counts as no failure: it stays as it is, and the rollout goes on.";
    return {
      body: [h("p", {}, "This server is part of ", linkTo(rollout), words)],
      answer: cancelling(run, "Cancel the run"),
    };
  }
  const others = rollout.members.filter((member) => member.run_id !== run.id && member.server_id !== run.server_id);
  const left = namesOf(others.filter(isToCome));
  const tolerated = Number(rollout.input.max_failures ?? 0);
  const failures = (rollout.failures ?? 0) + 1;
  const halts = failures > tolerated;
  const counts = halts
    ? "Cancelling counts as a failure, and halts the rollout."
    : `Cancelling counts as failure ${failures} of the ${tolerated} that the rollout tolerates, so it goes on.`;
  const body = [
    h("p", { class: halts && "caution" }, "This server is part of ", linkTo(rollout), `. ${counts}`),
    named("left", `The rollout has ${plural(left.length, "other server")} to go.`, left),
  ];
  const cancel = cancelling(run, halts ? "Cancel and halt" : "Cancel the run");
  if (run.state !== "queued" || run.changed) return { body: [...body, h("p", {}, STOPS)], answer: cancel };
  const among = [
    {
      label: "Skip only this server",
      effect: "It stays as it is, and counts as no failure. The rollout goes on.",
      verb: "Skip the server",
      done: "Skipped.",
      act: () => control(run, "skip"),
    },
    halts
      ? { ...cancel, label: "Halt the rollout", effect: "This server stays as it is, and no further one is started." }
      : { ...cancel, label: "Count it as a failure", effect: "It stays as it is. The rollout goes on." },
  ];
  return { body, choices: { legend: "What should happen?", verb: "Confirm", among } };
}

/** @param {Run} rollout */
function linkTo(rollout) {
  return h("a", { href: runLink(rollout.id) }, "a rollout");
}

/**
 * @param {string} id
 * @param {Session} session
 * @returns {Promise<Offer>}
 */
async function offer(id, session) {
  /** @type {Run} */
  const run = await get(runPath(id));
  if (run.finished_at) return { body: [h("p", {}, "It has ended meanwhile.")] };
  if (isRollout(run)) return rolloutOffer(run, session);
  /** @type {Run | null} */
  const parent = run.parent ? await get(runPath(run.parent)) : null;
  const rollout = parent && !parent.finished_at ? parent : null;
  if (run.wipe_sent) {
    return {
      body: [
        h(
          "p",
          { class: "caution" },
          "Its wipe has been sent, and cannot be recalled. The run will end as it would have, with its health gates.",
        ),
        rollout && h("p", {}, "It is part of ", linkTo(rollout), ". To spare the servers after it, cancel that."),
      ],
      answer: cancelling(run, "Cancel the run anyway", "The run goes on to its end."),
    };
  }
  return rollout ? memberOffer(run, rollout) : { body: [h("p", {}, STOPS)], answer: cancelling(run, "Cancel the run") };
}

/** @type {(run: Run, session: Session) => Question} */
export const cancel = (run, session) => ({
  title: isRollout(run) ? "Cancel this rollout?" : "Cancel this run?",
  about: summary(run),
  offer: { read: () => offer(run.id, session), failed: "The run could not be read" },
});
