// The grid of cells and its legend.

import { chosen, visit } from "./address.js";
import { byId, fill, make, setText } from "./dom.js";
import { feed } from "./feed.js";
import { offered } from "./finder.js";
import { filterOf, isSearching } from "./search.js";
import { SIGNS, groupBy, since, situation, soonBooked, stateOf } from "./words.js";

const BLOCK = 10;
const DENSE_ABOVE = 600;
const STEPS = {
  ArrowLeft: -1, ArrowRight: 1, ArrowUp: -BLOCK, ArrowDown: BLOCK,
  PageUp: -10 * BLOCK, PageDown: 10 * BLOCK, Home: -Infinity, End: Infinity,
};

const grid = byId("grid");
let tiles = new Map();
let laidOut = "";
let pointedAt = null;

export function drawGrid(pool) {
  const key = chosen("group");
  const groups = groupBy(pool.cells, (cell) => key && `${key}: ${cell.attributes?.[key] ?? "none"}`);
  layOut([...groups].map(([title, cells]) => [title, cells.map(({ id }) => id)]));
  const [isWanted, booked] = [filterOf(pool), soonBooked(pool)];
  for (const cell of pool.cells) {
    const tile = tiles.get(cell.id);
    const state = stateOf(cell, booked);
    const marks = `${isWanted(cell) ? "" : " other"}${offered.has(cell.id) ? " offered" : ""}`;
    const className = `cell ${state}${marks}`;
    if (tile.className === className) continue;
    Object.assign(tile, { className, textContent: SIGNS[state], ariaLabel: `${cell.id} ${state}` });
  }
  // In a large pool, the few matches would be screens apart.
  for (const block of grid.querySelectorAll(".block")) {
    block.hidden = tiles.size > DENSE_ABOVE && isSearching() && !block.querySelector(".cell:not(.other)");
  }
  drawLegend(groupBy(pool.cells, (cell) => stateOf(cell, booked)));
  drawDetail();
}

function drawLegend(byState) {
  fill(byId("legend"), Object.entries(SIGNS).map(([state, sign]) => byState.has(state) && make(
    "li", {},
    make("span", { className: `cell ${state}` }, sign),
    `${byState.get(state).length} ${state === "booked" ? "free, but booked within a day" : state}`,
  )));
}

function layOut(groups) {
  const layout = JSON.stringify(groups);
  if (layout === laidOut) return;
  laidOut = layout;
  tiles = new Map();
  grid.replaceChildren(...groups.map(([title, ids]) => {
    const heading = title && make("h3", {}, title);
    const group = make("div", { className: "group", role: "group", ariaLabel: title }, heading);
    ids.forEach((id, at) => {
      if (at % BLOCK === 0) group.append(make("div", { className: "block" }, make("small", {}, id)));
      tiles.set(id, make("span", { id: `tile-${tiles.size}`, title: id, role: "option" }));
      group.lastChild.append(tiles.get(id));
    });
    return group;
  }));
  grid.classList.toggle("dense", tiles.size > DENSE_ABOVE);
}

function drawDetail() {
  const cell = feed.pool.cells.find(({ id }) => id === pointedAt);
  const facts = cell && [
    `${cell.id}: ${situation(cell, soonBooked(feed.pool))}`,
    cell.since && `since ${since(cell.since)}`,
    ...Object.entries(cell.attributes ?? {}).map(([key, value]) => `${key}=${value}`),
    cell.reason,
    cell.note,
  ];
  setText(byId("detail"), facts?.filter(Boolean).join(" · ") ?? "Open a cell for its holder and history.");
}

const shownIds = () => [...tiles.keys()].filter((id) => !tiles.get(id).parentNode.hidden);

function point(id) {
  tiles.get(pointedAt)?.removeAttribute("aria-selected");
  pointedAt = id;
  tiles.get(id).ariaSelected = true;
  grid.setAttribute("aria-activedescendant", tiles.get(id).id);
  drawDetail();
}

grid.addEventListener("pointerover", ({ target }) => target.title && point(target.title));
grid.addEventListener("click", ({ target }) => target.title && visit({ cell: target.title }));
grid.addEventListener("focus", () => tiles.has(pointedAt) || point([...tiles.keys()][0]));
grid.addEventListener("keydown", (event) => {
  if (event.key === "Enter" || event.key === " ") {
    visit({ cell: pointedAt });
  } else if (event.key in STEPS) {
    const ids = shownIds();
    if (!ids.length) return;
    point(ids[Math.min(Math.max(ids.indexOf(pointedAt) + STEPS[event.key], 0), ids.length - 1)]);
    tiles.get(pointedAt).scrollIntoView({ block: "nearest" });
  } else {
    return;
  }
  event.preventDefault();
});
