// What surrounds every page, and the sign-in form that takes its place.

/** @import {Freeze, Session} from "./types.js" */

import { freezeControl } from "./controls.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { when } from "./parts.js";

const SECTIONS = [
  ["", "Overview"],
  ["history", "History"],
  ["servers", "Servers"],
  ["audit", "Audit"],
];

function logo() {
  return [h("img", { src: "assets/icon.svg", alt: "", width: 24, height: 24 }), "rekindle"];
}

/**
 * @typedef {object} Connection
 * @property {boolean} live Whether all that is shown comes from a recent answer.
 * @property {{answers: boolean, reason: string, seenAt: string | undefined}} [lost] With `answers`, the daemon is
 *   there and a read fails all the same.
 */

/**
 * @typedef {object} Frame
 * @property {Session | undefined} session None until the daemon has said whose the token is.
 * @property {string} section
 * @property {Freeze | undefined} freeze
 * @property {() => void} signOut
 */

/** @param {Connection} connection */
function pulse({ live, lost }) {
  const [state, text] = lost ? ["failed", "Offline"] : live ? ["succeeded", "Live"] : ["queued", "Waiting"];
  return h("span", { class: "pulse", "data-state": state }, text);
}

/**
 * @param {Frame & Connection} frame
 * @returns {HTMLElement}
 */
export function topBar({ session, section, freeze, live, lost, signOut }) {
  const links = SECTIONS.map(([path, label]) =>
    h("a", { href: `#/${path}`, "aria-current": path === section && "page" }, label),
  );
  const caller = session?.caller;
  const skip = () => document.querySelector("main")?.focus();
  return h(
    "header",
    { class: "top" },
    h("button", { type: "button", class: "skip", onclick: skip }, "Skip to content"),
    h(
      "div",
      { class: "toolbar" },
      h("a", { class: "brand", href: "#/" }, logo()),
      h("nav", { "aria-label": "Main" }, links),
      pulse({ live, lost }),
      h("div", { class: "buttons freeze" }, session && freeze && freezeControl(freeze, session)),
      h(
        "span",
        { class: "caller", id: "caller" },
        caller && [h("strong", {}, caller.name), ` ${caller.role}`],
        caller?.pools && ` in ${caller.pools.join(", ")}`,
      ),
      h("button", { type: "button", class: "quiet", onclick: signOut }, "Sign out"),
    ),
    lost &&
      h(
        "p",
        { class: "banner", id: "lost", "data-key": "lost", "data-state": "failed" },
        h("strong", {}, lost.answers ? "This page cannot be updated. " : "Connection lost. "),
        `${sentence(lost.reason).replace(/\.?$/, ".")} Trying again.`,
        lost.seenAt && [" This page was last updated ", when(lost.seenAt), "."],
      ),
    freeze?.frozen &&
      h(
        "p",
        { class: "banner", id: "frozen", "data-key": "frozen", "data-state": "running" },
        h("strong", {}, "Frozen: no new wipe starts. "),
        freeze.by && `Set by “${freeze.by}” `,
        freeze.since && [when(freeze.since), "."],
      ),
  );
}

/**
 * @param {string} problem
 * @param {(token: string, keep: boolean) => void} signIn
 */
export function signInForm(problem, signIn) {
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const answers = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
    signIn(String(answers.get("token")).trim(), answers.has("keep"));
  };
  const token = { name: "token", type: "password", autocomplete: "current-password", required: true };
  return h(
    "main",
    { class: "sign-in", "data-key": "sign-in" },
    h(
      "form",
      { class: "card", onsubmit },
      h("h1", { class: "brand" }, logo()),
      h("p", { class: "note" }, "Sign in with one of the tokens in this daemon's config file."),
      h("label", {}, "Token", h("input", token)),
      h("label", { class: "check" }, h("input", { name: "keep", type: "checkbox" }), "Stay signed in on this device"),
      h("p", { class: "problem", role: "alert" }, problem),
      h("button", { type: "submit", class: "primary" }, "Sign in"),
    ),
  );
}

/**
 * @param {string} title
 * @param {string} detail
 * @param {HTMLElement} [wayOut]
 */
export function notice(title, detail, wayOut = h("a", { href: "#/" }, "Go to the overview")) {
  const content = h(
    "div",
    { class: "page notice" },
    h("h1", {}, title),
    h("p", { class: "note" }, detail),
    h("p", {}, wayOut),
  );
  return { title, content, moving: false };
}

/**
 * @param {string} detail
 * @param {string} unfiltered The link to the whole list.
 */
export function badLink(detail, unfiltered) {
  return notice("This link does not work", detail, h("a", { href: unfiltered }, "Show the whole list"));
}
