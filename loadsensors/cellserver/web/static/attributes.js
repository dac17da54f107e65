// The finder's conditions, and the lists from which attributes are chosen.

import { allChosen, choose, chosen } from "./address.js";
import { byId, fill, make, setOptions } from "./dom.js";

// An attribute with more values, such as a serial number, is left to the search and to "With".
const MOST_VALUES = 100;

// A comma counts only where a condition follows it, as on the command line.
const split = (text) => text.split(/,(?=[^,<>=]+[<>=])/).map((each) => each.trim()).filter(Boolean);
const picked = () => allChosen("where").flatMap(split);
const partsOf = (condition) => condition.match(/^([^<>=]*)=?(.*)$/s).slice(1).map((part) => part.trim());
const escaped = (value) => (value.includes(",") ? encodeURIComponent(value) : value);

export const conditions = () => [...picked(), ...split(chosen("with"))];

// As the body of a request has them.
export function conditionsByAttribute() {
  const where = new Map();
  for (const [key, value] of conditions().map(partsOf)) {
    where.set(key, where.has(key) ? `${where.get(key)}&${value}` : value);
  }
  return Object.fromEntries(where);
}

export function drawAttributes(pool) {
  const all = new Map();
  const add = (key, value, text) => all.set(key, (all.get(key) ?? new Map()).set(value, text));
  for (const cell of pool.cells) {
    for (const [key, value] of Object.entries(cell.attributes ?? {})) add(key, escaped(value), value);
  }
  for (const [key, values] of all) if (values.size > MOST_VALUES) all.delete(key);
  byId("with").parentNode.hidden = !chosen("with") && !pool.cells.some((cell) => cell.attributes);
  setOptions(byId("group"), [...all.keys()], "nothing");
  byId("group").value = chosen("group");

  // With what the address names, so that a mistyped condition can be seen and cleared.
  const where = new Map(picked().map(partsOf));
  for (const [key, value] of where) if (!all.get(key)?.has(value)) add(key, value, value);
  fill(byId("where"), [...all].map(([key, values]) => {
    const options = [["", "any"], ...values].map(([value, text]) => new Option(text, value));
    return make("label", {}, key, make("select", { name: key }, options));
  }));
  for (const select of selects()) select.value = where.get(select.name) ?? "";
}

const selects = () => [...byId("where").querySelectorAll("select")];

byId("where").addEventListener("change", () => {
  choose({ where: selects().map(({ name, value }) => value && `${name}=${value}`) });
});
byId("group").addEventListener("change", ({ target }) => choose({ group: target.value }));
