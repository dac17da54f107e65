// Asks the server for the best free sets, and offers to reserve, book or wait for them.

import { whyNotReserve } from "./actions.js";
import { chosen, isTicked } from "./address.js";
import { Lookup, poolPath, session } from "./api.js";
import { conditions, conditionsByAttribute } from "./attributes.js";
import { button, byId, code, fill, make } from "./dom.js";
import { feed } from "./feed.js";
import { wait } from "./line.js";
import { reserve, usualTerm } from "./taking.js";
import { fold, futureIn, moment, plural, secondsIn, sentence, span } from "./words.js";

const MOST_OFFERS = 5;
const BUSY = 409;
const offers = new Lookup(1, () => feed.redraw());

// The best set's cells, for the grid to mark.
export let offered = new Set();

export function drawFinder(pool) {
  let [said, sets, start] = [[], []];
  byId("for").placeholder = usualTerm(pool);
  try {
    if (chosen("find") || conditions().length) {
      const asked = request(pool);
      [said, sets] = find(pool, asked);
      start = asked.start;
    }
  } catch (error) {
    said = make("span", { className: "bad" }, sentence(error.message));
  }
  fill(byId("found"), said);
  fill(byId("offers"), sets.map((ids, at) => make("li", {}, code(fold(ids)), take(pool, ids, start, at))));
  offered = new Set(sets[0]);
}

function request(pool) {
  // The browser gives no value for a date whose time of day is missing.
  if (byId("from").validity.badInput) throw new Error("From needs both a date and a time of day");
  if (!/^\d*$/.test(chosen("find"))) throw new Error(`"${chosen("find")}" is no number of cells`);
  return {
    count: Number(chosen("find") || 1),
    where: conditionsByAttribute(),
    contiguous: isTicked("neighbours"),
    seconds: secondsIn(chosen("for") || usualTerm(pool)),
    start: chosen("from") ? futureIn(chosen("from")) : undefined,
  };
}

function find(pool, asked) {
  const { count, contiguous, seconds, start } = asked;
  const query = new URLSearchParams({ count, contiguous, seconds, limit: MOST_OFFERS, user: session.user ?? "" });
  for (const condition of conditions()) query.append("where", condition);
  if (start) query.set("start", start);
  const { value: sets, problem, status } = offers.of(poolPath(pool.name, `/offers?${query}`), pool.version);
  if (problem && status !== BUSY) throw new Error(problem);
  if (!sets && !problem) return ["Looking…", []];
  const time = `for ${span(seconds)} from ${start ? moment(start) : "now"}`;
  const whyNot = whyNotReserve(pool);
  if (sets?.length) return [[`Free ${time}, the best first. `, whyNot], sets];
  const none = sentence(problem ?? `No set of ${plural(count, "cell")} is free ${time}`);
  return [[none, " ", whyNot || (!start && button("Wait in line", () => wait(pool, asked)))], []];
}

function take(pool, ids, start, place) {
  const verb = start ? "Book" : "Reserve";
  const looks = { className: place ? "" : "main", ariaLabel: `${verb} ${fold(ids)}` };
  return !whyNotReserve(pool) && button(verb, () => reserve(pool, ids, start), looks);
}
