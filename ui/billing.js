// The admin's view of a month's invoice run: what to bill, what may still change, and closing the days.

import { fetchExport, readCalendar, write } from "./api.js";
import { field, input, openDialog, pair, valueOf } from "./dialog.js";
import { html, put, select } from "./dom.js";
import { saveExport } from "./download.js";
import { amountOf, counted, formatDay, formatMonth, formatNumber, formatSpan, monthBefore, monthEnd } from "./format.js";
import { mostRowsKept, readInvoiceRun } from "./invoice.js";
import { currentRoute, follow, linkWith } from "./route.js";
import { numberColumn, table } from "./table.js";
import { badge, blank, button, card, code, linkToUser, note } from "./widgets.js";

const monthsOffered = 36;
const groups = [["meter", "By meter, with overage"], ["endpoint", "By endpoint and meter"], ["user", "One total per user"]];
const amountTitles = { quantity: "Quantity", included: "Included", credited: "From grants", overage: "Overage" };

// This line outlives a view, since a download can end while the month that it is for still loads.
const status = html("p", { id: "invoice-status", class: "muted", role: "status" });

// A link may name a month that is not among the recent ones.
function monthOptions(today, shown) {
  const months = new Set();
  for (let day = today; months.size < monthsOffered; day = monthBefore(day).from) months.add(day.slice(0, 7));
  return Array.from(months.add(shown), (month) => [month, formatMonth(`${month}-01`)]);
}

// Last month is the one that is usually invoiced.
const choiceOf = ({ month, group = "meter" }, today) => ({ month: month ?? monthBefore(today).from.slice(0, 7), group });
const fileNameOf = ({ month, group }) => `invoice-${month}${group === "user" ? "" : `-by-${group}`}.csv`;
const queryOf = ({ month, group }) => ({ period: month, group: group !== "user" && group });

const amountColumns = ({ amounts }) =>
  amounts.map((name) => numberColumn(amountTitles[name], (row) => BigInt(row[name]), name === "included" || name === "credited" ? "extra" : ""));

function rowsCard(title, { count, rows }, run) {
  const columns = [
    { title: "User", cell: (row) => [linkToUser(row.user_id, { from: row.from, to: row.to }), note(formatSpan(row))] },
    rows[0]?.plan !== undefined && { title: "Plan", kind: "extra muted", cell: (row) => row.plan || "–" },
    rows[0]?.endpoint !== undefined && { title: "Endpoint", cell: (row) => code(row.endpoint) },
    { title: "Meter", cell: (row) => row.meter },
    ...amountColumns(run),
  ].filter(Boolean);
  const scope = count > mostRowsKept ? `The first ${formatNumber(mostRowsKept)} of ${counted(count, "row")}` : counted(count, "row");
  return count > 0 && card(title, note(scope, rows[0].overage > 0 && ", overage first"), table(title, columns, rows));
}

function finality({ notFinal, final }) {
  const [level, lead, rest] = notFinal === 0 ? ["ok", "Every row is final", ", and will never change."] : [
    "near",
    `${formatNumber(notFinal)} of ${counted(notFinal + final.count, "row")} ${notFinal === 1 ? "is" : "are"} not final`,
    ", and may still change. Bill a row once its cycle has ended and its last day is closed.",
  ];
  return html("div", { id: "verdict", class: level }, html("p", {}, html("strong", {}, lead), rest));
}

function runCards(run) {
  if (run.sums.length === 0) return html("section", { class: "card" }, blank("No usage in the cycles that start in this month."));
  return [
    finality(run),
    card("Total", null, table("Total", [{ title: "Meter", kind: "name", cell: (sum) => sum.meter }, ...amountColumns(run)], run.sums, Infinity)),
    rowsCard("Not final: still running", run.running, run),
    rowsCard("Not final: ended, but not closed", run.unclosed, run),
    rowsCard("Final", run.final, run),
  ];
}

function summaryOf({ sums, notFinal }) {
  const total = sums.map(({ meter, quantity }) => amountOf(quantity, meter)).join(", ") || "no usage";
  return `${total}; ${notFinal > 0 ? `${counted(notFinal, "row")} not final` : "every row is final"}`;
}

const closeDays = (through) => openDialog({
  title: "Close these days for good?",
  intro: "Every day up to this one is frozen, for all users. Late events then count on the day that they arrive, and no event of a closed day can be voided.",
  content: pair(field("Close through", input("through", { type: "date", required: true, value: through }))),
  action: "Close for good",
  danger: true,
  async submit() {
    const { closed_through: closed } = await write("POST", "usage/close", { through: valueOf("through") });
    return `Closed through ${formatDay(closed)}`;
  },
});

// Once the month is closed, the day on offer is the last on which one of its cycles has ended.
function closeButton(month, { closedThrough, unclosed }, today) {
  const end = monthEnd(`${month}-01`);
  const isMonthToClose = (closedThrough ?? "") < end && end < today;
  const through = isMonthToClose ? end : unclosed.lastDay;
  return button(`Close ${isMonthToClose ? formatMonth(end) : "days"}…`, { id: "close-days" }, () => closeDays(through));
}

export async function loadBilling(route) {
  const calendar = await readCalendar();
  const { day: today } = calendar;
  const shown = choiceOf(route, today);
  const run = await readInvoiceRun(await fetchExport(queryOf(shown), { toSave: false }), today);
  const cards = html("div", { class: "stack" }, runCards(run));
  if (!status.textContent.includes(fileNameOf(shown))) put(status);

  // The route is ahead of the figures while they load, and it is what the controls show.
  const chosen = () => choiceOf(currentRoute(), today);
  const label = () => `Download ${formatMonth(`${chosen().month}-01`)}`;
  const download = button(label(), { id: "download-invoice", class: "primary" }, async () => {
    const name = fileNameOf(chosen());
    const saved = await readInvoiceRun(await saveExport(name, queryOf(chosen())), today);
    put(cards, runCards(saved));
    put(status, `Downloaded ${name}: ${summaryOf(saved)}.`);
  });
  const choose = ({ target }) => {
    follow(linkWith({ [target.name]: target.value }));
    put(download, label());
  };
  return {
    title: "Invoice run",
    calendar,
    badges: badge(run.closedThrough ? `Closed through ${formatDay(run.closedThrough)}` : "No day is closed"),
    actions: closeButton(shown.month, run, today),
    now: html("section", { class: "card stack" },
      html("div", { class: "inline fields" },
        field("Billing cycles that start in", select({ id: "month", name: "month", change: choose }, monthOptions(today, shown.month), shown.month)),
        field("Rows", select({ id: "invoice-group", name: "group", change: choose }, groups, shown.group)),
        download),
      status),
    content: cards,
  };
}
