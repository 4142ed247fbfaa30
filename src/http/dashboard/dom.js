// Builds and updates the page. Nothing here parses HTML: a string always becomes a text node.

/**
 * @typedef {Node | string | number | null | undefined | false} Leaf
 * @typedef {Leaf | Leaf[]} Child
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes
 */

const HANDLERS = /** @type {const} */ (["onclick", "onsubmit", "onchange", "oninput"]);

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes False, null and undefined leave an attribute out.
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  for (const child of children.flat()) {
    if (child instanceof Node) element.append(child);
    else if (child !== false && child != null && child !== "") element.append(String(child));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes] `data-key` tells `update` which element is which.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Node} node */
function identity(node) {
  return node instanceof Element ? `${node.nodeName} ${node.getAttribute("data-key") ?? ""}` : node.nodeName;
}

/**
 * Makes `shown` look like `wanted` while keeping the nodes that both have, so that focus, selection and half-typed
 * text outlive a refresh. A keyed element never stands in for another: the button under a finger keeps its meaning.
 * One with `data-fixed` stays as it was first drawn, along with whatever the reader has unfolded in it.
 * @param {Node} shown
 * @param {Node} wanted
 */
export function update(shown, wanted) {
  if (!(shown instanceof Element && wanted instanceof Element)) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  if (shown.hasAttribute("data-fixed") && wanted.hasAttribute("data-fixed")) return;
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  if (shown instanceof HTMLElement && wanted instanceof HTMLElement) {
    for (const name of HANDLERS) Object.assign(shown, { [name]: wanted[name] });
  }
  updateChildren(shown, [...wanted.childNodes]);
}

/**
 * @param {Element} parent
 * @param {ChildNode[]} wanted
 */
export function updateChildren(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const children = wanted.map((child) => {
    const kept = spare.get(identity(child))?.shift();
    if (kept) update(kept, child);
    return kept ?? child;
  });
  for (const stale of [...spare.values()].flat()) stale.remove();

  // Moving a node blurs it, so the others are placed around the one that holds the focus.
  /** @type {ChildNode | null} */
  let next = null;
  for (const child of children.reverse()) {
    const placed = child.parentNode === parent && child.nextSibling === next;
    if (!placed && !child.contains(document.activeElement)) parent.insertBefore(child, next);
    next = child;
  }
}

/**
 * Tells a screen reader about a change that does not move the focus.
 * @param {string} message
 */
export function announce(message) {
  document.getElementById("announcer")?.replaceChildren(message);
}
