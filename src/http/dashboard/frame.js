// What surrounds every page, and the sign-in form that takes its place.

/** @import {Freeze, Session} from "./types.js" */

import { freezeControl } from "./controls.js";
import { h } from "./dom.js";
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
 * @typedef {object} Frame
 * @property {Session} session
 * @property {string} section
 * @property {Freeze | undefined} freeze
 * @property {{reason: string, seenAt: string | undefined} | undefined} lost
 * @property {() => void} signOut
 */

/**
 * @param {Frame} frame
 * @returns {HTMLElement}
 */
export function topBar({ session, section, freeze, lost, signOut }) {
  const links = SECTIONS.map(([path, label]) =>
    h("a", { href: `#/${path}`, "aria-current": path === section && "page" }, label),
  );
  const { name, role, pools } = session.caller;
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
      h("span", { class: "pulse", "data-state": lost ? "failed" : "succeeded" }, lost ? "Offline" : "Live"),
      h("div", { class: "buttons freeze" }, freeze && freezeControl(freeze, session)),
      h(
        "span",
        { class: "caller", id: "caller" },
        h("strong", {}, name),
        ` ${role}`,
        pools && ` in ${pools.join(", ")}`,
      ),
      h("button", { type: "button", class: "quiet", onclick: signOut }, "Sign out"),
    ),
    lost &&
      h(
        "p",
        { class: "banner", id: "lost", "data-key": "lost", "data-state": "failed" },
        h("strong", {}, "Connection lost. "),
        `${lost.reason} Trying again.`,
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
 */
export function notice(title, detail) {
  const content = h(
    "div",
    { class: "page notice" },
    h("h1", {}, title),
    h("p", { class: "note" }, detail),
    h("p", {}, h("a", { href: "#/" }, "Go to the overview")),
  );
  return { title, content, moving: false };
}
