// Tables. A column has a title, a function that gives a row's cell, and a kind, which is its class.
// The first column heads its rows, and those of the kind "extra" are left out on a phone.

import { request } from "./api.js";
import { html } from "./dom.js";
import { formatNumber, formatPercent } from "./format.js";
import { button, fill, folded, muted } from "./widgets.js";

export const numberColumn = (title, value, kind = "") => ({ title, kind: `number ${kind}`, cell: (row) => formatNumber(value(row)) });
export const actionColumn = (cell) => ({ title: html("span", { class: "unseen" }, "Actions"), kind: "action", cell });

export const shareColumn = (value, whole) => ({
  title: "Share",
  kind: "share extra",
  cell: (row) => html("div", {},
    html("span", { class: "track" }, fill(value(row), whole)),
    html("span", { class: "number" }, formatPercent(value(row), whole))),
});

const rowOf = (columns) => (row) => html("tr", {}, columns.map(({ cell, kind }, index) =>
  html(index === 0 ? "th" : "td", { scope: index === 0 && "row", class: kind }, cell(row))));

function frame(label, columns, body) {
  const head = columns.map(({ title, kind }) => html("th", { scope: "col", class: kind }, title));
  return html("table", { "aria-label": label }, html("thead", {}, html("tr", {}, head)), body);
}

// table returns a table, and the button for any rows past a few.
export function table(label, columns, rows, few = 10) {
  const body = html("tbody");
  return [frame(label, columns, body), folded(body, rows, rowOf(columns), few)];
}

// pagedTable shows the first page of one of the server's lists, and a button for the next.
// The list is the member of the reply that holds the rows.
export async function pagedTable(label, columns, { path, query, list, keep = () => true, none }) {
  const body = html("tbody");
  const whole = frame(label, columns, body);
  const empty = muted(none);
  let cursor = null;
  async function readPage() {
    const page = await request(path, { query: { limit: 20, ...query, cursor } });
    body.append(...page[list].filter(keep).map(rowOf(columns)));
    cursor = page.next_cursor;
    whole.hidden = body.children.length === 0;
    more.hidden = !cursor;
    empty.hidden = !(whole.hidden && more.hidden);
  }
  const more = button("Load more", { class: "quiet more" }, readPage);
  await readPage();
  return [whole, empty, more];
}
