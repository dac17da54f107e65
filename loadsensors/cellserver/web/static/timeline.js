// The timeline of leases and bookings, and the chart of utilisation.

import { chosen, link } from "./address.js";
import { Lookup, poolPath } from "./api.js";
import { byId, code, fill, make, setAlert } from "./dom.js";
import { feed } from "./feed.js";
import { filterOf } from "./search.js";
import { Table } from "./table.js";
import { poolLink } from "./tables.js";
import { fold, groupBy, moment, plural, sentence, span } from "./words.js";

const MOST_USES = 20000;
const PERIODS = [1, 7, 30];
const DAY = 86400;
const axis = byId("timeline").appendChild(make("div"));
const timeline = new Table("timeline", 100);
const usage = new Table("usage", 30);
// By pool.
const histories = new Map();

export function drawTimeline() {
  const days = PERIODS.find((each) => each === Number(chosen("days"))) ?? PERIODS[0];
  const [start, end] = [feed.now - days * DAY, feed.now + days * DAY];
  const pasts = feed.pools.map((pool) => ({ pool, ...historyOf(pool, days) }));
  const problem = pasts.find((each) => each.problem)?.problem;
  const cutShort = pasts.some(({ value }) => value?.truncated);
  setAlert("history-problem", problem ? sentence(problem) : cutShort && "The oldest leases are left out of the timeline, for their number.");

  const rows = pasts.flatMap(({ pool, value }) => rowsOf(pool, value?.uses ?? [], end));
  const ticks = [moment(start), "now", moment(end)].map((text) => make("span", {}, text));
  fill(axis, rows.length > 0 && make("div", { className: "axis" }, ticks));
  timeline.draw(rows.length ? "ended (grey), held (solid) and booked (dashed)" : "none in this period", rows, {
    Cells: (row) => [code(row.cells), feed.pools.length > 1 && [" in ", poolLink(row)]],
    "": ({ leases }) => track(leases.map((lease) => leaseBar(lease, start, end))),
  });
  drawLater(end);
  drawUsage(pasts.flatMap(({ pool, value }) => (value?.users ?? []).map((each) => ({ ...each, pool: pool.name }))), days);
}

function historyOf({ name, version }, days) {
  if (!histories.has(name)) histories.set(name, new Lookup(5, () => feed.redraw()));
  const path = poolPath(name, `/history?since=${feed.now - days * DAY}&limit=${MOST_USES}`);
  return histories.get(name).of(days, version, path);
}

function rowsOf(pool, uses, end) {
  const all = [...ended(uses), ...pool.leases.map((each) => ({ ...each, since: each.recorded ?? each.since })), ...pool.bookings]
    .filter(filterOf(pool))
    .filter(({ since, cells }) => since < end && cells.length);
  const places = new Map(pool.cells.map(({ id }, at) => [id, at]));
  const placeOf = ({ leases }) => places.get(leases[0].cells[0]) ?? places.size;
  return [...groupBy(all, ({ cells }) => fold(cells))]
    .map(([cells, leases]) => ({ id: `${pool.name} ${cells}`, pool: pool.name, cells, leases }))
    .sort((a, b) => placeOf(a) - placeOf(b));
}

function drawLater(end) {
  const starts = feed.pools.flatMap((pool) => pool.bookings.filter(filterOf(pool)))
    .map(({ since }) => since).filter((since) => since >= end);
  const next = Math.min(...starts);
  const days = PERIODS.find((each) => next < feed.now + each * DAY);
  const way = days ? link(`Show ${days} days`, { days: String(days) }) : link("List all bookings", { view: "now" });
  fill(byId("later"), starts.length > 0 && [`${plural(starts.length, "booking")} after this period, the first on ${moment(next)}. `, way]);
}

// History has a use for each cell of a lease.
function ended(uses) {
  const over = uses.filter(({ until }) => until !== null);
  return [...groupBy(over, ({ lease, until }) => `${lease} ${until}`).values()].map((alike) => {
    const cells = alike.map(({ cell }) => cell).sort(new Intl.Collator("en", { numeric: true }).compare);
    return { ...alike[0], cells, state: "ended", expires: alike[0].until };
  });
}

function leaseBar(lease, start, end) {
  const { owner, job, note, since, state, cells } = lease;
  const until = lease.expires ?? lease.booking?.until;
  const holder = job ? `job ${job} (${owner})` : owner;
  const times = `${moment(since)} to ${until ? moment(until) : "its job's end"}`;
  const title = [`${state}: ${holder}`, times, note].filter(Boolean).join(", ");
  const shareAt = (at) => Math.min(Math.max((at - start) / (end - start), 0), 1);
  const looks = { className: `bar ${state}`, title, ariaLabel: title };
  const node = Object.assign(link(holder, { cell: cells[0], ...(feed.pools.length > 1 && { pool: lease.pool }) }), looks);
  return placed(node, shareAt(since), shareAt(until ?? end));
}

function drawUsage(users, days) {
  const most = Math.max(...users.map(({ share }) => share), Number.MIN_VALUE);
  const rows = users.map((each) => ({ ...each, id: `${each.pool} ${each.owner}` }))
    .filter(({ owner }) => [owner, ""].includes(chosen("user")));
  usage.draw(`${rows.length ? "of all the pool's cells," : "none"} in the last ${span(days * DAY)}`, rows, {
    User: ({ owner }) => owner,
    Pool: poolLink,
    Leases: ({ leases }) => leases,
    "Cell-hours": (each) => (each.cell_seconds / 3600).toFixed(1),
    Share: ({ share }) => `${(share * 100).toFixed(1)}%`,
    "": ({ share }) => track(placed(make("span", { className: "bar" }), 0, share / most)),
  });
}

const track = (bars) => make("div", { className: "track" }, bars);

function placed(bar, from, to) {
  const percent = (share) => `${(share * 100).toFixed(2)}%`;
  Object.assign(bar.style, { left: percent(from), width: percent(to - from) });
  return bar;
}
