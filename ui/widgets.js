// Cards, badges, buttons and bars, which every view is made of.

import { html, put, whileBusy } from "./dom.js";
import { formatNumber } from "./format.js";
import { reportProblem } from "./notices.js";
import { userLink } from "./route.js";

export const card = (title, aside, ...content) =>
  html("section", { class: "card", "aria-label": title }, html("header", {}, html("h2", {}, title), aside), content);

export const note = (...text) => html("p", { class: "hint" }, text);
export const muted = (...text) => html("p", { class: "muted" }, text);
export const blank = (text) => html("p", { class: "blank" }, text);
export const code = (text) => html("code", {}, text);
export const badge = (text, level = "") => html("span", { class: `badge ${level}` }, text);
export const linkToUser = (user, more) => html("a", { href: userLink(user, more) }, String(user));
export const backLink = (href, label) => html("a", { href }, html("span", { "aria-hidden": true }, "← "), label);

// button runs one press at a time, and hands a failure to the frame.
export function button(label, attributes, press) {
  const node = html("button", { type: "button", ...attributes, click: () => whileBusy(node, press).catch(reportProblem) }, label);
  return node;
}

// rowButton is a table row's action. A screen reader also hears what it acts on.
export const rowButton = (label, subject, press) => button(`${label}…`, { class: "quiet small", "aria-label": `${label} ${subject}` }, press);

// totals takes an object of labels and numbers.
export function totals(figures) {
  const figure = ([label, value]) => html("div", {}, html("dt", {}, label), html("dd", {}, formatNumber(value)));
  return html("dl", { class: "card totals" }, Object.entries(figures).map(figure));
}

// chips are links that narrow a view. Each has an id, so that the focus stays on it.
export const chips = (label, choices) =>
  html("nav", { class: "chips", "aria-label": label }, choices.map(({ id, href, isCurrent, text, count }) =>
    html("a", { id, href, "aria-current": isCurrent }, text, " ", html("b", {}, formatNumber(count)))));

// fill is one part of a bar. The policy allows a style set from script, though not one in markup.
export function fill(part, whole, attributes) {
  const span = html("span", attributes);
  span.style.width = `${Math.min(100, (100 * Number(part)) / Number(whole || 1))}%`;
  return span;
}

// folded puts the first few items into a container, and returns a button that shows the rest.
export function folded(container, items, render, few) {
  const toggle = html("button", { class: "quiet more" });
  let open = false;
  const show = () => {
    put(container, (open ? items : items.slice(0, few)).map(render));
    toggle.textContent = open ? "Show fewer" : `Show ${formatNumber(items.length - few)} more`;
    toggle.setAttribute("aria-expanded", open);
  };
  toggle.addEventListener("click", () => {
    open = !open;
    show();
    toggle.scrollIntoView({ block: "nearest" });
  });
  show();
  return items.length > few && toggle;
}
