// A user's days as a bar chart, and as a table for those who cannot use one.
// Positions are percentages, so the chart fits any width without scaling its text.

import { html, svg } from "./dom.js";
import { addDays, amountOf, counted, daysIn, formatCompact, formatDay, formatNumber, formatShortDay } from "./format.js";
import { meterTitle } from "./gauge.js";
import { linkWith } from "./route.js";
import { table } from "./table.js";
import { usageColumns } from "./usage.js";
import { card, note } from "./widgets.js";

const mostGridSteps = 4;
const mostDayLabels = 5;
const barShare = 0.68; // of a day's width
const widestBar = 6; // percent
const lowestBar = 0.8; // percent: a day with any usage stays visible

const percent = (value) => `${value}%`;
const dayLink = (day) => linkWith({ day });

// The server leaves out days with no usage.
function everyDay(usage) {
  const known = new Map(usage.days.map((day) => [day.date, day]));
  return Array.from({ length: daysIn(usage) }, (_, index) => {
    const date = addDays(usage.from, index);
    return known.get(date) ?? { date, count: 0, quantity: 0 };
  });
}

// gridValues runs from 0 to at least the highest value, in round and whole steps.
function gridValues(highest) {
  const least = Math.max(1, highest / mostGridSteps);
  const magnitude = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 2.5, 5, 10].map((factor) => factor * magnitude).find((size) => size >= least && Number.isInteger(size));
  return Array.from({ length: Math.ceil(highest / step) + 1 }, (_, index) => index * step);
}

function plot({ meter, quantityOf }, days, peak, dailyLimit, readout) {
  // A limit far above the bars would flatten them.
  const limit = dailyLimit > 0 && dailyLimit <= 2 * peak ? dailyLimit : 0;
  const grid = gridValues(Math.max(peak, limit, 1));
  const heightOf = (value) => (100 * Number(value)) / grid.at(-1);
  const yOf = (value) => percent(100 - heightOf(value));
  const rule = (value, attributes) => svg("line", { x1: 0, x2: "100%", y1: yOf(value), y2: yOf(value), ...attributes });
  const slot = 100 / days.length;
  const barWidth = Math.min(slot * barShare, widestBar);
  const labelEvery = Math.ceil(days.length / mostDayLabels);

  const column = (day, index) => {
    const { date, count } = day;
    const quantity = quantityOf(day);
    const middle = (index + 0.5) * slot;
    const height = quantity && Math.max(heightOf(quantity), lowestBar);
    // The keyboard reaches the same links in the table.
    const group = svg("a", { href: dayLink(date), tabindex: -1 },
      svg("rect", { class: "slot", x: percent(index * slot), width: percent(slot), height: "100%" }),
      svg("rect", { class: "bar", x: percent(middle - barWidth / 2), y: percent(100 - height), width: percent(barWidth), height: percent(height), rx: 2 }),
      index % labelEvery === Math.floor((labelEvery - 1) / 2) &&
        svg("text", { x: percent(middle), y: "100%", dy: "1.7em", "text-anchor": "middle" }, formatShortDay(date)));
    group.addEventListener("pointerenter", () => {
      readout.textContent = `${formatDay(date)}: ${amountOf(quantity, meter)}, ${counted(count, "event")}`;
    });
    return group;
  };

  return svg("svg", { role: "img", "aria-label": `Bar chart of ${meter} per day. ${readout.textContent}. The table after it has every day.` },
    grid.flatMap((value) => [rule(value), svg("text", { x: -10, y: yOf(value), dy: "0.35em", "text-anchor": "end" }, formatCompact(value))]),
    days.map(column),
    limit > 0 && [
      rule(limit, { class: "limit" }),
      svg("text", { class: "limit", x: 4, y: yOf(limit), dy: "-0.5em" }, `Current daily limit: ${formatNumber(limit)}`),
    ]);
}

export function daysCard(usage, dailyLimit) {
  const { meter, quantityOf } = usage;
  const days = everyDay(usage);
  const busiest = days.reduce((most, day) => (quantityOf(day) > quantityOf(most) ? day : most));
  const summary = `Busiest day: ${formatDay(busiest.date)}, with ${amountOf(quantityOf(busiest), meter)}`;
  const readout = note(summary);
  const chart = html("div", { class: "chart" }, plot(usage, days, Number(quantityOf(busiest)), dailyLimit, readout));
  chart.addEventListener("mouseleave", () => {
    readout.textContent = summary;
  });
  const columns = [{ title: "Day", cell: ({ date }) => html("a", { href: dayLink(date) }, formatDay(date)) }, ...usageColumns(usage)];
  return card(`${meterTitle(meter)} per day`, readout, chart,
    html("details", {}, html("summary", {}, "Pick a bar for its events, or show the days as a table"), table("Days", columns, days, Infinity)));
}
