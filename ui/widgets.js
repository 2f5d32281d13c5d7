// Cards, totals, bars and tables, which both views are made of.

import { html } from "./dom.js";
import { formatNumber, formatPercent } from "./format.js";

export const card = (title, note, ...content) =>
  html("section", { class: "card", "aria-label": title }, html("header", {}, html("h2", {}, title), note), ...content);

export const note = (text) => html("p", {}, text);
export const blank = (text) => html("p", { class: "blank" }, text);

// totals takes an object of labels and numbers.
export function totals(figures) {
  const figure = ([label, value]) => html("div", {}, html("dt", {}, label), html("dd", {}, formatNumber(value)));
  return html("dl", { class: "card totals" }, Object.entries(figures).map(figure));
}

// fill is one part of a bar. The policy allows a style set from script, though not one in markup.
export function fill(part, whole, attributes) {
  const span = html("span", attributes);
  span.style.width = `${Math.min(100, (100 * Number(part)) / Number(whole || 1))}%`;
  return span;
}

// folded puts the first few items into a container, and returns a button that shows the rest.
export function folded(container, items, render, few) {
  const button = html("button", { class: "quiet more" });
  let open = false;
  const show = () => {
    container.replaceChildren(...(open ? items : items.slice(0, few)).map(render));
    button.textContent = open ? "Show fewer" : `Show ${formatNumber(items.length - few)} more`;
    button.setAttribute("aria-expanded", open);
  };
  button.addEventListener("click", () => {
    open = !open;
    show();
    button.scrollIntoView({ block: "nearest" });
  });
  show();
  return items.length > few && button;
}

export const usageColumns = [
  { title: "Events", kind: "number", cell: (row) => formatNumber(row.count) },
  { title: "Units", kind: "number", cell: (row) => formatNumber(row.quantity) },
];

export const shareColumn = (whole) => ({
  title: "Share of units",
  kind: "share",
  cell: ({ quantity }) => html("div", {},
    html("span", { class: "track" }, fill(quantity, whole)),
    html("span", { class: "number" }, formatPercent(quantity, whole))),
});

// table returns a table whose first column heads its rows, and the button for any rows past a few.
export function table(label, columns, rows, few = 10) {
  const head = columns.map(({ title, kind = "" }) => html("th", { scope: "col", class: kind }, title));
  const render = (row) => html("tr", {}, columns.map(({ cell, kind = "" }, index) =>
    (index === 0 ? html("th", { scope: "row" }, cell(row)) : html("td", { class: kind }, cell(row)))));
  const body = html("tbody");
  return [html("table", { "aria-label": label }, html("thead", {}, html("tr", {}, head)), body), folded(body, rows, render, few)];
}
