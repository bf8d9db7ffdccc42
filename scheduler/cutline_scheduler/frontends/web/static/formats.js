const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const digits = (maximumSignificantDigits) => new Intl.NumberFormat("en", { maximumSignificantDigits });
const short = digits(3);

export const count = (value) => compact.format(value);
export const exact = (value) => value.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const plural = (value, noun) => `${exact(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
export const moment = (epoch) => new Date(1000 * epoch).toLocaleString("sv");

export const sum = (items, of = (item) => item) => items.reduce((total, item) => total + of(item), 0);
export const most = (items, of = (item) => item) => items.reduce((top, item) => Math.max(top, of(item)), 0);

export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, value)) / 3));
  return `${short.format(value / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${short.format(1000 * seconds)} ms`;
  if (seconds < 120) return `${short.format(seconds)} s`;
  return seconds < 7200 ? `${short.format(seconds / 60)} min` : `${short.format(seconds / 3600)} h`;
}

// A key is a list of values. Fractions are rounded to `precision` digits, if that is given.
export function key(values, precision) {
  const show = (value) => {
    if (value === null) return "NULL";
    return precision && typeof value === "number" && !Number.isInteger(value)
      ? digits(precision).format(value)
      : String(value);
  };
  return values.map(show).join(", ");
}

export const hotKey = (hot) => `${clip(key(hot.key), 60)} has about ${percent(hot.share)} of the rows`;

// Round numbers between two, at most about `wanted` of them.
export function ticks(low, high, wanted) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / wanted));
  const step = unit * [1, 2, 5, 10].find((factor) => (high - low) / (unit * factor) <= wanted);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}
