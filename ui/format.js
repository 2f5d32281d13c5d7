// Numbers and days, as they are shown. A day is the server's YYYY-MM-DD and
// is handled in UTC, so that the browser's time zone cannot shift it.

const locale = "en-US";
const dayMs = 86_400_000;

export const formatNumber = new Intl.NumberFormat(locale).format;
export const formatCompact = new Intl.NumberFormat(locale, { notation: "compact", maximumFractionDigits: 2 }).format;
export const counted = (count, noun) => `${formatNumber(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;

// formatPercent rounds down, so that 100% is never shown while there is room. The whole is 0 where no event has units.
export function formatPercent(part, whole) {
  const percent = (BigInt(part) * 100n) / BigInt(whole || 1);
  return percent === 0n && part > 0 ? "<1%" : `${formatNumber(percent)}%`;
}

export const isBuiltIn = (meter) => meter === "units" || meter === "calls";

// amountOf names a quantity of a meter: "1 unit", "5 calls", "1,200 input".
export const amountOf = (count, meter) => (isBuiltIn(meter) ? counted(count, meter.slice(0, -1)) : `${formatNumber(count)} ${meter}`);

// formatWait rounds up, so that waiting as long as it says is enough.
export function formatWait(ms) {
  const seconds = Math.ceil(ms / 1000);
  const minutes = Math.ceil(seconds / 60);
  const hours = Math.ceil(minutes / 60);
  if (seconds < 60) return `${seconds} s`;
  if (minutes < 60) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return hours <= 48 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days ${hours % 24} h`;
}

const dates = (options) => new Intl.DateTimeFormat(locale, { timeZone: "UTC", ...options });
const shortDates = dates({ month: "short", day: "numeric" });
const fullDates = dates({ dateStyle: "medium" });
const months = dates({ month: "long", year: "numeric" });

export const formatShortDay = (day) => shortDates.format(Date.parse(day));
export const formatDay = (day) => fullDates.format(Date.parse(day));
export const formatMonth = (day) => months.format(Date.parse(day));
export const formatSpan = ({ from, to }) => fullDates.formatRange(Date.parse(from), Date.parse(to));

// A browser may not know the server's zone. UTC is right too, and each time names its zone.
function inZone(instant, timeZone, options) {
  const withZone = { ...options, hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZoneName: "short" };
  try {
    return dates({ ...withZone, timeZone }).format(new Date(instant));
  } catch {
    return dates(withZone).format(new Date(instant));
  }
}

export const formatInstant = (instant, zone) => inZone(instant, zone, { month: "short", day: "numeric" });
export const formatFullInstant = (instant, zone) => inZone(instant, zone, { year: "numeric", month: "short", day: "numeric" });
export const formatTime = (instant, zone) => inZone(instant, zone, { month: "short", day: "numeric", second: "2-digit" });

export const addDays = (day, count) => new Date(Date.parse(day) + count * dayMs).toISOString().slice(0, 10);
export const daysIn = ({ from, to }) => (Date.parse(to) - Date.parse(from)) / dayMs + 1;
export const monthStart = (day) => `${day.slice(0, 8)}01`;

export const monthEnd = (day) => addDays(monthStart(addDays(monthStart(day), 31)), -1);

export function monthBefore(day) {
  const to = addDays(monthStart(day), -1);
  return { from: monthStart(to), to };
}
