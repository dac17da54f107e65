// Which cells, leases and waiters the search and the user leave.

import { chosen, link } from "./address.js";
import { byId, fill, setOptions } from "./dom.js";
import { feed } from "./feed.js";
import { groupBy, plural, soonBooked, stateOf } from "./words.js";

export const isSearching = () => Boolean(chosen("q") || chosen("user"));

// The test for a cell, a lease, a booking, a use or a waiter of this pool.
export function filterOf(pool, user = chosen("user")) {
  const tests = chosen("q").toLowerCase().split(/\s+/).filter(Boolean).map(testOf);
  if (!user && !tests.length) return () => true;
  const [cells, booked] = [new Map(pool.cells.map((cell) => [cell.id, cell])), soonBooked(pool)];
  const bookings = groupBy(pool.bookings.flatMap((each) => each.cells.map((id) => [id, each])), ([id]) => id);
  const attributes = (id) => Object.entries(cells.get(id)?.attributes ?? {}).map((pair) => pair.join("="));
  return (each) => {
    const isCell = !each.cells && !each.wants;
    const own = [each, ...((isCell && bookings.get(each.id)) || []).map(([, booking]) => booking)];
    if (user && !own.some(({ owner, kept_for: keptFor }) => (owner ?? keptFor) === user)) return false;
    const ids = each.cells ?? (isCell ? [each.id] : []);
    // A lease that has ended, or a booking, has nothing to do with its cells' present state.
    const states = isCell || each.state === "held" ? ids.map((id) => cells.has(id) && stateOf(cells.get(id), booked)) : [];
    const texts = own.flatMap(({ id, lease, owner, kept_for: keptFor, job, note, reason, wants, keep }) =>
      [id, lease, owner, keptFor, job, note, reason, ...(wants?.split(" ") ?? []), keep && "kept"]);
    const words = [...texts, ...states, each.state, ...ids, ...ids.flatMap(attributes)];
    const lower = words.filter(Boolean).map((word) => word.toLowerCase());
    return tests.every((test) => lower.some(test));
  };
}

function testOf(word) {
  // Else board=b would find board=big too.
  if (word.includes("=")) return (text) => text === word || (!/^[^\s=]+=\S*$/.test(text) && text.includes(word));
  const parts = /[[,+]/.test(word) ? word.match(/(?:\[[^\]]*\]|[^,+])+/g) ?? [] : [];
  const ranges = parts.map(rangeOf);
  return (text) => text.includes(word) || ranges.some((has) => has(text));
}

// Whether an id is one of c[001-003,007], say.
function rangeOf(written) {
  const [, stem, list, tail] = written.match(/^(.*)\[([\d,+-]+)\](.*)$/) ?? [];
  if (!list) return (id) => id === written;
  const spans = list.split(/[,+]/).map((span) => span.split("-").map(Number));
  return (id) => {
    const digits = id.startsWith(stem) && id.endsWith(tail) ? id.slice(stem.length, id.length - tail.length) : "";
    return /^\d+$/.test(digits) && spans.some(([first, last = first]) => first <= digits && digits <= last);
  };
}

export function drawSearch() {
  const owners = feed.all.flatMap(({ leases, bookings, waiting }) => [...leases, ...bookings, ...waiting]);
  setOptions(byId("users"), [...new Set(owners.map(({ owner }) => owner))].sort());
  byId("present").classList.toggle("searched", isSearching());
  // The grid shows one pool, so this leads to the matches in the others.
  const counts = isSearching() ? feed.all.map((pool) => [pool.name, pool.cells.filter(filterOf(pool))]) : [];
  const links = counts.filter(([, cells]) => cells.length).map(([pool, cells]) =>
    [link(`${plural(cells.length, "cell")} in ${pool}`, { pool, where: [], group: "" }), " "]);
  fill(byId("matches"), isSearching() && (links.length ? ["Found: ", ...links] : "No cell matches."));
}
