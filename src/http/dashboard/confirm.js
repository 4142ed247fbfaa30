// The one way that the dashboard changes anything: say what will happen, then do it on a second press.

/** @import {Child} from "./dom.js" */

import { ApiError, messageOf } from "./api.js";
import { announce, h } from "./dom.js";
import { prose } from "./parts.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child[]} body
 * @property {{read: () => Promise<Child[]>, failed: string}} [more] The rest of the body, without which nobody can
 *   confirm, and what to say before the reason why it did not come.
 * @property {string} verb The confirming button.
 * @property {boolean} [danger]
 * @property {string} done What a screen reader hears afterwards.
 * @property {(answers: FormData) => Promise<unknown>} act
 */

/**
 * @param {Question} question
 * @param {() => void} refresh
 */
export function confirmThen({ title, body, more, verb, danger, done, act }, refresh) {
  const dialog = h("dialog", { "aria-labelledby": "question", class: more && "wide" });
  const problem = h("p", { class: "problem", role: "alert" });
  const submit = h("button", { type: "submit", class: danger ? "danger" : "primary" }, verb);
  // The harmless button has the focus, so a stray Enter does nothing.
  const back = h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Go back");

  /** @param {NonNullable<Question["more"]>} more */
  function load({ read, failed }) {
    const loading = h("p", { class: "note", role: "status" }, "Reading what would change…");
    submit.disabled = true;
    read().then(
      (content) => {
        loading.replaceWith(h("div", { class: "loaded" }, ...content));
        // From the top, so that the way to the button leads past all of it.
        dialog.scrollTop = 0;
        submit.disabled = false;
      },
      (error) => {
        loading.remove();
        submit.hidden = true;
        problem.replaceChildren(`${failed}: `, ...prose(messageOf(error)));
      },
    );
    return loading;
  }

  /** @type {(event: Event) => Promise<void>} */
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act(new FormData(form));
      dialog.close();
      announce(done);
    } catch (error) {
      const inDoubt = error instanceof ApiError && error.status === 0;
      const advice = inDoubt ? " It may have got the request: go back and look before you try again." : "";
      problem.replaceChildren(messageOf(error) + advice);
      submit.disabled = inDoubt;
      back.focus();
      problem.scrollIntoView({ block: "nearest" });
    }
    refresh();
  }

  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: "question" }, title),
    ...body,
    more && load(more),
    problem,
    h("footer", {}, back, submit),
  );
  dialog.append(form);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}
