// The tables of the present: waiters, cells out of service, leases and bookings.

import { signInButton } from "./account.js";
import { jobsWaitingFor, leaseButtons, resumeButton } from "./actions.js";
import { chosen, link } from "./address.js";
import { session } from "./api.js";
import { byId, code, fill, make } from "./dom.js";
import { feed } from "./feed.js";
import { leaveButton } from "./line.js";
import { filterOf } from "./search.js";
import { Table } from "./table.js";
import { expiry, fold, groupBy, inOwnZone, moment, plural, since, stateOf } from "./words.js";

const MOST_JOBS_OF_A_LEASE = 5;
// These two stand above the grid, and must not push it out of sight.
const waiting = new Table("waiting", 5);
const outOfService = new Table("out", 5);
const leases = new Table("leases", 200);
const bookings = new Table("bookings", 200);
const signIn = byId("leases").appendChild(make("p", { className: "hint" }));

export const jobLink = ({ job }) => job && link(job, { job: job.split(".")[0], cell: "" });
export const poolLink = ({ pool }) => feed.pools.length > 1 && link(pool, { pool, where: [], group: "" });

export function waitingJobs(lease) {
  const jobs = jobsWaitingFor(lease);
  const more = jobs.length - MOST_JOBS_OF_A_LEASE;
  const links = jobs.slice(0, MOST_JOBS_OF_A_LEASE).map((each) => [jobLink(each), " "]);
  return jobs.length > 0 && make("span", {}, links, more > 0 && `and ${more} more`);
}

const cellsOf = ({ cells }) => code(fold(cells));

function summary(count, noun, user = chosen("user")) {
  const scope = [user && `for ${user}`, chosen("q") && `with "${chosen("q")}"`, feed.pools.length > 1 && "in all pools"];
  return [count ? plural(count, noun) : "none", ...scope].filter(Boolean).join(" ");
}

export function drawWaiting() {
  const line = feed.pools.flatMap((pool) => pool.waiting
    .map((each, at) => ({ wait: each, ...each, pool: pool.name, id: each.id ?? `${at} ${pool.name}` }))
    .filter(filterOf(pool)));
  // Or a user's own wait, with its button, might be among the rows that are not shown.
  const isOwn = ({ wait }) => Number(Boolean(wait.id) && wait.owner === session.user);
  if (line.length > waiting.most) line.sort((a, b) => isOwn(b) - isOwn(a));
  waiting.draw(summary(line.length, "request"), line, {
    Place: ({ place }) => place,
    Pool: poolLink,
    User: ({ owner }) => owner,
    Job: jobLink,
    Wants: ({ wants }) => wants,
    Since: (each) => since(each.since),
    Why: ({ reason }) => reason && inOwnZone(reason),
    "": ({ wait }) => leaveButton(wait),
  });
}

export function drawOutOfService() {
  // A leased cell's `since` is its lease's, and says nothing about the fault.
  const outSince = (cell) => !cell.lease && cell.since;
  const groups = feed.pools.flatMap((pool) => {
    // A drain is nobody's, and may matter to any user.
    const cells = pool.cells.filter((cell) => (cell.lease ? cell.after_lease : cell.state !== "free")).filter(filterOf(pool, ""));
    const alike = groupBy(cells, (cell) => JSON.stringify([pool.name, stateOf(cell), outSince(cell), cell.reason]));
    return [...alike].map(([id, all]) => ({ id, pool: pool.name, cell: all[0], cells: all.map((c) => c.id) }));
  });
  outOfService.draw(summary(groups.flatMap(({ cells }) => cells).length, "cell", ""), groups, {
    Cells: cellsOf,
    Pool: poolLink,
    State: ({ cell }) => stateOf(cell),
    Since: ({ cell }) => since(outSince(cell)),
    Reason: ({ cell }) => cell.reason,
    "": ({ pool, cell, cells }) => resumeButton({ name: pool }, cell, cells),
  });
}

export function drawLeases() {
  const held = feed.pools.flatMap((pool) => {
    const places = new Map(pool.cells.map(({ id }, at) => [id, at]));
    const inOrder = (a, b) => places.get(a.cells[0]) - places.get(b.cells[0]);
    return pool.leases.filter(filterOf(pool)).sort(inOrder);
  });
  const booked = feed.pools.flatMap((pool) => pool.bookings.filter(filterOf(pool)));
  const first = { Cells: cellsOf, Pool: poolLink, Holder: ({ owner }) => owner };
  const last = {
    Lease: ({ id, keep }) => [code(id), keep && " kept"],
    "Waiting jobs": (lease) => (lease.keep || lease.was_booked) && waitingJobs(lease),
    Note: ({ note }) => note,
    "": leaseButtons,
  };
  leases.draw(summary(held.length, "lease"), held, {
    ...first, Job: jobLink, Since: (each) => since(each.since), Expires: expiry, ...last,
  });
  bookings.draw(summary(booked.length, "booking"), booked, {
    ...first, From: (each) => moment(each.since), Until: ({ expires }) => moment(expires), ...last,
  });
  fill(signIn, !session.user && held.length + booked.length > 0 && [signInButton(), " to change your own."]);
}
