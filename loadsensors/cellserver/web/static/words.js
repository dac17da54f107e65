// Times, durations, ids and states, as people read and type them.

import { feed } from "./feed.js";

// Those that `loadsensors cells list --watch` has too.
export const SIGNS = {
  free: ".", kept: "k", booked: "o", leased: "#", draining: "d", faulty: "f",
  resetting: "r", drained: "x", busy: "b", broken: "!", unknown: "?",
};
const LEASED_BUT = { drained: "draining", broken: "faulty" };
const UNITS = { s: 1, m: 60, h: 3600, d: 86400, w: 604800 };
const STAMP = {
  weekday: "short", day: "numeric", month: "short",
  hour: "2-digit", minute: "2-digit", timeZoneName: "short",
};
const NEAR = new Intl.DateTimeFormat("en-GB", STAMP);
const FAR = new Intl.DateTimeFormat("en-GB", { ...STAMP, year: "numeric" });

export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => inOwnZone(text).replace(/([^.?])$/, "$1.");

// The server's messages have times such as "14:00 CET" and "2026-03-02 14:00 CET".
export function inOwnZone(text) {
  return text.replace(/(?:(\d{4}-\d\d-\d\d) )?(\d\d:\d\d) ([A-Za-z]+|[+-]\d+)/g, (written, day, time, zone) => {
    if (!feed.zones.has(zone)) return written;
    const offset = Number(feed.zones.get(zone));
    const today = new Date((feed.now + offset) * 1000).toISOString().slice(0, 10);
    const at = Date.parse(`${day ?? today}T${time}Z`) / 1000 - offset;
    return Number.isNaN(at) ? written : moment(at);
  });
}

export function span(seconds) {
  const minutes = Math.round(Math.max(seconds, 0) / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)} d`;
  if (hours) return minutes % 60 ? `${hours} h ${minutes % 60} min` : `${hours} h`;
  return minutes ? `${minutes} min` : "<1 min";
}

export function exactly(seconds) {
  const unit = [..."dhm"].find((each) => seconds % UNITS[each] === 0) ?? "s";
  return `${seconds / UNITS[unit]}${unit}`;
}

export function secondsIn(text) {
  const part = /(\d+(?:\.\d+)?)\s*(s(?:ec(?:ond)?)?|m(?:in(?:ute)?)?|h(?:ou)?r?|d(?:ay)?|w(?:eek)?)s?\s*/gi;
  const parts = [...text.matchAll(part)];
  const seconds = parts.reduce((sum, [, n, unit]) => sum + n * UNITS[unit[0].toLowerCase()], 0);
  if (!seconds || text.replace(part, "").trim()) {
    throw new Error(`"${text}" is no length of time; write it like 30m, 2h or 1d`);
  }
  if (seconds > 366 * UNITS.d) throw new Error(`"${text}" is longer than a year`);
  return seconds;
}

export function futureIn(text) {
  const at = Date.parse(text.replace(" ", "T")) / 1000;
  if (Number.isNaN(at)) throw new Error(`"${text}" is no date and time`);
  if (!text.includes(":")) throw new Error("From needs both a date and a time of day");
  // The present minute is not yet past.
  if (at + 60 < feed.now) throw new Error(`${moment(at)} is in the past; clear From to reserve now`);
  return at;
}

export function moment(at) {
  return (Math.abs(at - feed.now) < 150 * 86400 ? NEAR : FAR).format(at * 1000).replaceAll(",", "");
}

export const since = (at) => at && `${moment(at)} (${span(feed.now - at)})`;

export function expiry(lease) {
  if (lease.state === "acquiring") return "starting";
  if (lease.state === "releasing") return "resetting";
  if (lease.expires === null || (lease.job && lease.expires <= feed.now + 1)) return "with its job";
  if (lease.expires < feed.now) return `${moment(lease.expires)} (over)`;
  return `${moment(lease.expires)} (in ${span(lease.expires - feed.now)})`;
}

// By cell, its first booking, if that begins within a day.
export function soonBooked({ bookings }) {
  const soon = bookings.filter((each) => each.since < feed.now + UNITS.d).reverse();
  return new Map(soon.flatMap((each) => each.cells.map((id) => [id, each])));
}

export function stateOf(cell, booked) {
  if (cell.kept_for) return "kept";
  if (cell.state === "free" && booked?.has(cell.id)) return "booked";
  return (cell.state === "leased" && LEASED_BUT[cell.after_lease]) || cell.state;
}

export function situation(cell, booked) {
  if (cell.kept_for) return `kept for ${cell.kept_for}, who is in line`;
  const booking = cell.state === "free" && booked.get(cell.id);
  if (booking) return `free, but booked by ${booking.owner} from ${moment(booking.since)}`;
  if (cell.state !== "leased") return cell.state;
  const holder = cell.job ? `job ${cell.job} (${cell.owner})` : cell.owner;
  return `leased to ${holder}${cell.after_lease ? `, and ${stateOf(cell)}` : ""}`;
}

// c001, c002, c003 and c007 become c[001-003,007], which the commands accept.
export function fold(ids) {
  const stems = new Map();
  const plain = [];
  for (const id of ids) {
    const [, stem, digits] = id.match(/^(.*?)(\d{0,15})$/);
    if (!digits) {
      plain.push(id);
      continue;
    }
    if (!stems.has(stem)) stems.set(stem, []);
    const runs = stems.get(stem);
    const run = runs.at(-1);
    const next = run && String(Number(run.last) + 1).padStart(run.last.length, "0");
    if (digits === next) run.last = digits;
    else runs.push({ first: digits, last: digits });
  }
  const folded = [...stems].map(([stem, runs]) => {
    const text = runs.map(({ first, last }) => (first === last ? first : `${first}-${last}`)).join();
    return /\D/.test(text) ? `${stem}[${text}]` : stem + text;
  });
  return [...folded, ...plain].join();
}

// Gives the items of each key, in the order in which the keys first come.
export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
