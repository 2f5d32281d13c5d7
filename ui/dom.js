// Building blocks for the page. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

// A direction control in a user's text would reorder the words around it, so it is spelled out.
const spellControls = (text) =>
  text.replace(/\p{Bidi_Control}/gu, (control) => `[U+${control.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}]`);

// put replaces a node's children. It skips those that are false or empty, so a child can be conditional.
export function put(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean).map((child) => (typeof child === "string" ? spellControls(child) : child)));
  return node;
}

// An attribute that is false or undefined is left out, and one that is a function listens for the event of its name.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value !== undefined) node.setAttribute(name, value);
  }
  return put(node, children);
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// select takes pairs of a value and its label.
export const select = (attributes, options, chosen) =>
  html("select", attributes, options.map(([value, label]) => html("option", { value, selected: value === chosen }, label)));

export function onSubmit(form, submit) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    whileBusy(form, submit);
  });
}

// whileBusy runs one piece of work at a time for a form or button. Disabling it would drop the focus.
export async function whileBusy(node, work) {
  if (node.hasAttribute("aria-busy")) return;
  node.setAttribute("aria-busy", "true");
  try {
    await work();
  } finally {
    node.removeAttribute("aria-busy");
  }
}

// The second click of a double click would repeat a download, or answer the question that the first one raised.
export function ignoreSecondClicks() {
  addEventListener("click", (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true });
}
