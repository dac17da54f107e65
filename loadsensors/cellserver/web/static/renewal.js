// The form that renews a lease.

import { change } from "./api.js";
import { feed } from "./feed.js";
import { ask, field, hint } from "./forms.js";
import { termOf } from "./taking.js";
import { exactly, fold, moment, secondsIn } from "./words.js";

// Our idea of the server's time is a little old.
const MARGIN_SECONDS = 5;

export function renew(lease) {
  const { id, cells, expires } = lease;
  const limit = limitOf(lease);
  const room = () => limit.until - feed.now - MARGIN_SECONDS;
  const canGrow = limit.until > expires + 60;
  const usual = canGrow ? exactly(Math.min(lease.seconds, Math.ceil(room() / 60) * 60)) : "";
  const most = limit.cause && (canGrow ? `It can last until ${moment(limit.until)}` : "It cannot last longer");
  const content = [
    hint(`It now ends on ${moment(expires)}.`, most && ` ${most}, because of ${limit.cause}.`),
    field("From now, for", "term", { value: usual, required: true }),
    field("Allow it to end sooner", "sooner", { type: "checkbox" }),
  ];
  ask(`Renew ${fold(cells)}`, "Renew", content, async ({ term, sooner }) => {
    const seconds = term === usual ? Math.min(secondsIn(term), room()) : secondsIn(term);
    if (feed.now + seconds < expires - MARGIN_SECONDS && !sooner) {
      throw new Error(`that would end the lease sooner, on ${moment(feed.now + seconds)}. Tick the box if you want that`);
    }
    await change("POST", `leases/${id}/renew`, { seconds });
    return { done: `Renewed ${fold(cells)}`, lease };
  });
}

function limitOf({ pool: name, cells, since }) {
  const pool = feed.all.find((each) => each.name === name);
  const own = new Set(cells);
  const limits = pool.bookings.filter((each) => each.cells.some((id) => own.has(id)))
    .map((each) => ({ until: each.since, cause: `a booking of ${each.owner}` }));
  const term = termOf(pool);
  limits.push({ until: since + term, cause: term < Infinity && `the pool's limit of ${exactly(term)}` });
  return limits.reduce((first, other) => (other.until < first.until ? other : first));
}
