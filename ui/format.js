// Numbers and days, as they are shown. A day is the server's YYYY-MM-DD and
// is handled in UTC, so that the browser's time zone cannot shift it.

const locale = "en-US";
const dayMs = 86_400_000;

export const formatNumber = new Intl.NumberFormat(locale).format;
export const formatCompact = new Intl.NumberFormat(locale, { notation: "compact", maximumFractionDigits: 2 }).format;
export const counted = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

// formatPercent rounds down, so that 100% is never shown while there is room. The whole is 0 where no event has units.
export function formatPercent(part, whole) {
  const percent = (BigInt(part) * 100n) / BigInt(whole || 1);
  return percent === 0n && part > 0 ? "<1%" : `${formatNumber(percent)}%`;
}

export function formatWait(ms) {
  const minutes = Math.ceil(ms / 60_000);
  if (minutes <= 1) return `${Math.max(1, Math.ceil(ms / 1000))} s`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const dates = (options) => new Intl.DateTimeFormat(locale, { timeZone: "UTC", ...options });
const shortDates = dates({ month: "short", day: "numeric" });
const fullDates = dates({ dateStyle: "medium" });
const months = dates({ month: "long", year: "numeric" });

export const formatShortDay = (day) => shortDates.format(Date.parse(day));
export const formatDay = (day) => fullDates.format(Date.parse(day));
export const formatMonth = (day) => months.format(Date.parse(day));
export const formatSpan = ({ from, to }) => fullDates.formatRange(Date.parse(from), Date.parse(to));

export const addDays = (day, count) => new Date(Date.parse(day) + count * dayMs).toISOString().slice(0, 10);
export const daysIn = ({ from, to }) => (Date.parse(to) - Date.parse(from)) / dayMs + 1;
export const monthStart = (day) => `${day.slice(0, 8)}01`;

export function monthBefore(day) {
  const to = addDays(monthStart(day), -1);
  return { from: monthStart(to), to };
}
