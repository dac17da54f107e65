// Starts the page, and draws all of it whenever the server's state or the address changes.

import { drawAccount, followSession } from "./account.js";
import { bind, choose, chosen, link, onChoice } from "./address.js";
import { drawAttributes } from "./attributes.js";
import { drawDetails } from "./details.js";
import { byId, fill, keepingFocus, setAlert, setOptions, setText } from "./dom.js";
import { feed, follow } from "./feed.js";
import { drawFinder } from "./finder.js";
import { drawGrid } from "./grid.js";
import { drawWait } from "./line.js";
import { drawOutcome } from "./outcome.js";
import { drawSearch, filterOf, isSearching } from "./search.js";
import { drawLeases, drawOutOfService, drawWaiting } from "./tables.js";
import { drawTimeline } from "./timeline.js";
import { inOwnZone, moment, soonBooked, stateOf } from "./words.js";

const VIEWS = { now: "Now", timeline: "Timeline" };
const main = document.querySelector("main");

function draw() {
  if (feed.pool && main.hidden) start();
  const { pool } = feed;
  if (pool) drawHeadline(pool);
  drawConnection();
  drawAccount();
  drawWait();
  drawOutcome();
  if (!pool) return;
  setOptions(byId("pool"), feed.all.map(({ name }) => name));
  byId("pool").value = pool.name;
  const isUnknown = chosen("pool") && chosen("pool") !== pool.name;
  setAlert("problem", isUnknown ? `There is no pool "${chosen("pool")}". This is ${pool.name}.` : inOwnZone(pool.problem ?? ""));
  drawAttributes(pool);
  drawSearch();
  drawFinder(pool);
  drawWaiting();
  drawOutOfService();
  if (drawViews() === "timeline") {
    drawTimeline();
  } else {
    drawGrid(pool);
    drawLeases();
  }
  drawDetails();
}

// A link to a user or a search opens a pool that has matches. Later, only the reader changes the pool.
function start() {
  main.hidden = false;
  const found = isSearching() && !chosen("pool") && [feed.pool, ...feed.all].find((pool) => pool.cells.some(filterOf(pool)));
  if (found && found !== feed.pool) choose({ pool: found.name });
}

function drawHeadline(pool) {
  const booked = soonBooked(pool);
  const soon = booked.size && pool.cells.filter((cell) => stateOf(cell, booked) === "booked").length;
  const but = soon ? `, ${soon} of them booked within a day` : "";
  setText(byId("headline"), `${pool.name}: ${pool.free - pool.kept} of ${pool.total} free${but}`);
}

function drawConnection() {
  const { isOffline, pool, now } = feed;
  document.body.classList.toggle("offline", isOffline);
  setText(byId("status"), isOffline ? "Offline" : pool ? "Live" : "Connecting");
  const stale = pool ? ` This is how things stood on ${moment(now)}.` : "";
  setAlert("offline", isOffline && `The cell server is unreachable.${stale} Trying again…`);
  document.title = (isOffline ? "Offline: " : "") + byId("headline").textContent;
}

function drawViews() {
  const current = chosen("view") === "timeline" ? "timeline" : "now";
  fill(byId("views"), Object.entries(VIEWS).map(([view, title]) =>
    Object.assign(link(title, { view }), { ariaCurrent: view === current ? "page" : null })));
  for (const part of document.querySelectorAll("[data-view]")) {
    part.hidden = part.dataset.view !== current;
  }
  return current;
}

for (const key of ["find", "with", "for", "from", "neighbours", "q", "user", "days"]) bind(key);
byId("pool").addEventListener("change", ({ target }) => {
  choose({ pool: target.value, where: [], group: "" }); // Attributes are a pool's own.
});
const redraw = () => keepingFocus(draw);
onChoice(redraw);
follow(redraw);
followSession();
