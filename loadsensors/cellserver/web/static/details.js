// The dialog about one cell, with its history, or about one job.

import { cellButtons, leaseButtons } from "./actions.js";
import { choose, chosen, endVisit } from "./address.js";
import { Lookup, poolPath } from "./api.js";
import { byId, code, fill, make, setText } from "./dom.js";
import { feed } from "./feed.js";
import { Table } from "./table.js";
import { jobLink, waitingJobs } from "./tables.js";
import { expiry, fold, moment, plural, sentence, since, situation, soonBooked } from "./words.js";

const MOST_USES = 50;
const dialog = byId("details");
const past = new Table("past", MOST_USES);
const lookup = new Lookup(2, () => feed.redraw());

export function drawDetails() {
  const [job, cell] = [chosen("job"), chosen("cell")];
  const has = ({ cells }) => cells.some(({ id }) => id === cell);
  const pool = (cell && [feed.pool, ...feed.all].find(has)) || feed.pool;
  // An open dialog covers the page, and so must show the notices itself.
  const home = job || cell ? dialog : document.body;
  if (byId("notices").parentNode !== home) home.append(byId("notices"));
  if (!job && !cell) {
    dialog.close();
    return;
  }
  setText(byId("details-title"), job ? `Job ${job}` : `Cell ${cell}`);
  byId("past").hidden = Boolean(job);
  fill(byId("facts"), job ? aboutJob(job) : aboutCell(pool, cell));
  if (!job) drawHistory(pool, cell);
  if (!dialog.open) dialog.showModal();
}

function aboutJob(job) {
  const [number] = job.match(/^\d+/) ?? [];
  if (!number) return make("p", {}, "That is no job's number.");
  const { value, problem } = lookup.of(`jobs/${number}/why`, feed.all.map(({ version }) => version).join());
  return (value ?? [problem]).map((line) => make("p", {}, line ? sentence(line) : "Asking…"));
}

function aboutCell(pool, id) {
  const cell = pool.cells.find((each) => each.id === id);
  if (!cell) return make("p", {}, "No pool has such a cell.");
  const lease = pool.leases.find((each) => each.id === cell.lease);
  const booked = (each) => [
    `${each.owner}, ${moment(each.since)} to ${moment(each.expires)} `, each.note && `(${each.note}) `, leaseButtons(each),
  ];
  const facts = [
    ["State", situation(cell, soonBooked(pool))],
    ["Pool", feed.all.length > 1 && pool.name],
    ["Reason", cell.reason],
    ["Since", since(cell.since)],
    ["Expires", lease && expiry(lease)],
    ["Lease", lease && code(`${lease.id}: ${fold(lease.cells)}`)],
    ["Job", jobLink(cell)],
    ["Waiting jobs", lease && waitingJobs(lease)],
    ["Note", cell.note],
    ...pool.bookings.filter(({ cells }) => cells.includes(id)).map((each) => ["Booked", booked(each)]),
    ...Object.entries(cell.attributes ?? {}),
  ];
  const terms = facts.map(([name, fact]) => fact && [make("dt", {}, name), make("dd", {}, fact)]);
  const actions = [lease && leaseButtons(lease), cellButtons(pool, cell)];
  return [make("dl", {}, terms), make("div", { className: "buttons" }, actions)];
}

function drawHistory(pool, ids) {
  const query = new URLSearchParams({ ids, limit: MOST_USES, users: false });
  const { value, problem } = lookup.of(poolPath(pool.name, `/history?${query}`), pool.version);
  const uses = (value?.uses ?? []).map((use, id) => ({ ...use, id })).reverse();
  const count = value && (value.truncated ? "the latest " : "") + plural(uses.length, "lease");
  past.draw(count ?? problem ?? "asking…", uses, {
    Holder: ({ owner }) => owner,
    Job: ({ job }) => job,
    From: (use) => moment(use.since),
    Until: ({ until }) => until && moment(until),
    Outcome: ({ outcome }) => outcome,
    Note: ({ note }) => note,
  });
}

const NOTHING = { cell: "", job: "" };
byId("close").addEventListener("click", () => endVisit(NOTHING));
dialog.addEventListener("cancel", (event) => {
  if (!event.cancelable) return;
  event.preventDefault();
  endVisit(NOTHING);
});
dialog.addEventListener("close", () => dialog.open || choose(NOTHING));
