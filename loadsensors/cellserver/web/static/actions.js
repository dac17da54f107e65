// The buttons of leases and cells. Where a button would not work, a few words say why.

import { signInButton } from "./account.js";
import { change, poolPath, session } from "./api.js";
import { button, buttons, make } from "./dom.js";
import { feed } from "./feed.js";
import { ask, field, hint } from "./forms.js";
import { wait } from "./line.js";
import { renew } from "./renewal.js";
import { book, reserve } from "./taking.js";
import { fold, plural } from "./words.js";

const remark = (...content) => make("span", { className: "hint" }, ...content);

export function leaseButtons(lease) {
  const { id, owner, state, job, cells } = lease;
  if (!["held", "booked"].includes(state) || lease.ending) return null;
  if (id.startsWith("ar-")) return remark(`${owner} can end it with qrdel ${id.split("-")[1]}.`);
  if (!session.isManager && owner !== session.user) return remark(`Only ${owner} or a manager can change it.`);
  const own = (verb, act) => button(verb, () => act(lease), { ariaLabel: `${verb} ${fold(cells)}` });
  return buttons(
    state === "held" && lease.expires && own("Renew", renew),
    !job && !lease.for_job && own("Hand over", handOver),
    own(state === "booked" ? "Cancel" : "Release", release),
  );
}

// Gives nothing if the user can reserve in this pool.
export function whyNotReserve(pool) {
  const users = pool.users && `The pool ${pool.name} is only for ${pool.users.join(", ") || "managers"}. `;
  if (!session.user) return remark(users, signInButton(), " to reserve, book or wait.");
  return !session.pools.includes(pool.name) && remark(users);
}

export function cellButtons(pool, cell) {
  const isFree = cell.state === "free" && !cell.kept_for;
  return whyNotReserve(pool) || buttons(
    isFree && button("Reserve", () => reserve(pool, [cell.id])),
    !isFree && button("Wait in line", () => wait(pool, { ids: [cell.id] })),
    button("Book", () => book(pool, [cell.id])),
    resumeButton(pool, cell, [cell.id]) || (session.isManager && button("Drain", () => drain(pool, cell))),
  );
}

export function resumeButton(pool, cell, ids) {
  if (![cell.state, cell.after_lease].includes("drained")) return null;
  return session.isManager ? button("Resume", () => resume(pool, ids)) : remark("A manager can resume it.");
}

export const jobsWaitingFor = ({ id }) =>
  feed.all.flatMap(({ waiting }) => waiting.filter(({ lease }) => lease === id));

function handOver(lease) {
  const { id, cells } = lease;
  const content = [warningOfWaitingJobs(lease), field("To user", "user", { required: true })];
  ask(`Hand over ${fold(cells)}`, "Hand over", content, async ({ user }) => {
    await change("POST", `leases/${id}/transfer`, { user });
    return { done: `Handed ${fold(cells)} over to ${user}`, lease };
  });
}

function release(lease) {
  const { id, cells, owner, job, state, expires } = lease;
  const isBooking = state === "booked";
  const isLent = job && expires;
  const content = [
    isLent && hint(`Job ${job} keeps the cells until it ends.`),
    job && !isLent && hint(`Job ${job} is not stopped, and may still use the cells when others get them.`),
    warningOfWaitingJobs(lease),
    cells.length > 0 && !isLent && idsField(cells),
  ];
  const title = `${isBooking ? "Cancel" : "Release"} ${owner}'s cells`;
  ask(title, isBooking ? "Cancel the booking" : "Release", content, async (values) => {
    await change("DELETE", `leases/${id}?${new URLSearchParams(values)}`);
    const done = `${isBooking ? "Cancelled the booking of" : "Released"} ${values.ids ?? fold(cells)}`;
    return { done, lease, hasEnded: true };
  });
}

function warningOfWaitingJobs(lease) {
  const count = jobsWaitingFor(lease).length;
  return count > 0 && hint(`${plural(count, "waiting job")} will then not get to run on this lease.`);
}

function drain(pool, cell) {
  const content = [idsField([cell.id]), field("Reason", "reason", { maxLength: 500, autofocus: true })];
  ask("Take cells out of service", "Drain", content, async ({ ids, reason }) => {
    await change("POST", poolPath(pool.name, "/drain"), { ids: [ids], reason });
    return { done: `Drained ${ids}` };
  });
}

function resume(pool, cells) {
  ask("Put cells back in service", "Resume", idsField(cells), async ({ ids }) => {
    await change("POST", poolPath(pool.name, "/resume"), { ids: [ids] });
    return { done: `Resumed ${ids}` };
  });
}

const idsField = (ids) => field("Cells", "ids", { value: fold(ids), required: true });
