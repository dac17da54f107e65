// The forms that reserve and book.

import { chosen } from "./address.js";
import { change, poolPath, session } from "./api.js";
import { ask, field, hint } from "./forms.js";
import { exactly, fold, futureIn, moment, secondsIn } from "./words.js";

const HOUR = 3600;

export const termOf = (pool) => (!session.isManager && pool.limits.term) || Infinity;
export const usualTerm = (pool) => exactly(Math.min(termOf(pool), HOUR));

// With `start`, it books.
export function reserve(pool, ids, start) {
  const verb = start ? "Book" : "Reserve";
  const take = taker(pool);
  ask(`${verb} ${fold(ids)}`, verb, [start && hint(`From ${moment(start)}.`), termFields(pool)], (values) =>
    take({ ids, start, ...terms(values) }));
}

export function book(pool, ids) {
  const from = field("From", "from", { type: "datetime-local", required: true, value: chosen("from") });
  const take = taker(pool);
  ask(`Book ${fold(ids)}`, "Book", [from, termFields(pool)], (values) =>
    take({ ids, start: futureIn(values.from), ...terms(values) }));
}

// However often one request is sent, its key lets it make one lease. An edited request is another.
export function taker(pool) {
  const keys = new Map();
  return async (body, options) => {
    const request = JSON.stringify(body);
    if (!keys.has(request)) keys.set(request, crypto.getRandomValues(new Uint32Array(4)).join("-"));
    const headers = { "Idempotency-Key": keys.get(request) };
    const lease = await change("POST", poolPath(pool.name, "/leases"), body, { ...options, headers });
    return { done: `${lease.state === "booked" ? "Booked" : "Reserved"} ${fold(lease.cells)}`, lease };
  };
}

export const termFields = (pool) => [
  field("For", "term", { value: chosen("for") || usualTerm(pool), required: true }),
  field("Note", "note", { maxLength: 500 }),
  pool.has_jobs && field("Keep it for many jobs", "keep", { type: "checkbox" }),
];

export const terms = ({ term, note, keep }) => ({ seconds: secondsIn(term), note, keep: Boolean(keep) });
