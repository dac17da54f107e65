// Confirms the latest action. What it says of a lease comes from the server's present state.

import { session } from "./api.js";
import { button, byId, code, fill } from "./dom.js";
import { feed } from "./feed.js";
import { fold, moment, sentence } from "./words.js";

let latest = {};

// `done` is in the past tense, and so stays true. With `hasEnded`, it says all about a lease that is gone.
export function tell({ done, lease, hasEnded }) {
  latest = { done, lease, hasEnded, at: performance.now() };
  feed.redraw();
}

export function drawOutcome() {
  const { done, lease, at } = latest;
  const state = lease && feed.askedAt > at && stateNow(lease);
  fill(byId("outcome"), done && [sentence(done), " ", state, " ", button("Dismiss", () => tell({}))]);
}

function stateNow({ id }) {
  const all = feed.all.flatMap(({ leases, bookings }) => [...bookings, ...leases]);
  const lease = all.find((each) => each.id === id && each.state !== "releasing");
  if (!lease) return !latest.hasEnded && `The lease ${id} has ended.`;
  const { owner, job, cells, since, expires, state, keep, pool } = lease;
  const has = owner === session.user ? "You have" : `${owner} has`;
  if (job && (lease.ending || !expires || expires < feed.now)) {
    return `Job ${job} has ${fold(cells) || "no cells left"} until it ends.`;
  }
  const what = state === "booked" ? `booked ${fold(cells)} from ${moment(since)}` : fold(cells);
  const use = keep && [" Submit jobs with ", code(`qsub -l ${pool}_lease=${id}`), "."];
  return [`${has} ${what} until ${moment(expires)}, as lease ${id}.`, ...(use || [])];
}
