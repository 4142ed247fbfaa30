// Keeps a press from landing on something that was not there when the operator aimed.

/** Longer than the gap in a double click or a double tap, which is 500 ms at most unless someone has changed it. */
const SETTLE_MS = 600;

/**
 * The second click of a double click, or the Enter that a held key repeats.
 * @param {Event} event
 */
function isRepeat(event) {
  if (event instanceof KeyboardEvent) return event.repeat && event.key === "Enter";
  return event instanceof MouseEvent && event.detail > 1;
}

/** @param {Event} event */
function ignore(event) {
  event.preventDefault();
  event.stopPropagation();
}

/** The rest of the press that closed a dialog must not reach the page behind it. */
function ignoreRestOfPress() {
  const listening = new AbortController();
  const listener = (/** @type {Event} */ event) => (isRepeat(event) ? ignore(event) : listening.abort());
  for (const type of ["click", "keydown"]) {
    addEventListener(type, listener, { capture: true, signal: listening.signal });
  }
}

/**
 * Makes a dialog ignore repeated presses, and the pointer until it has paused after the content last moved.
 * @param {HTMLDialogElement} dialog
 * @returns {{moved: () => void, closing: () => void}} To be called whenever the content appears or moves, and just
 *   before a press closes the dialog.
 */
export function guardPresses(dialog) {
  let timer = 0;
  const isSettling = () => dialog.classList.contains("settling");

  function moved() {
    clearTimeout(timer);
    dialog.classList.add("settling");
    timer = setTimeout(() => dialog.classList.remove("settling"), SETTLE_MS);
  }

  dialog.addEventListener("pointerdown", () => isSettling() && moved());
  // It would take the focus, and select a word.
  dialog.addEventListener("mousedown", (event) => isSettling() && event.preventDefault());
  dialog.addEventListener("click", (event) => isRepeat(event) && ignore(event), { capture: true });
  // These unfold a list or the input.
  dialog.addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.closest("summary, button:not(footer *)")) moved();
  });
  dialog.addEventListener("keydown", (event) => {
    // In a field or on a choice, Enter would confirm.
    const submits = event.key === "Enter" && event.target instanceof HTMLInputElement;
    if (submits || isRepeat(event)) event.preventDefault();
  });
  return { moved, closing: ignoreRestOfPress };
}
