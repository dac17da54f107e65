// Follows the server: asks for the pools' versions, and fetches those that have changed.

import { chosen } from "./address.js";
import { get, poolPath, send } from "./api.js";

const POLL_SECONDS = 1;
const OVERDUE_SECONDS = 3;
const GIVE_UP_SECONDS = 10;

export const feed = {
  all: [],
  // By the server's clock, which is the one that ends leases.
  now: Date.now() / 1000,
  // The offset of each zone that the server's messages name.
  zones: new URLSearchParams(),
  // When we began to ask for all that, by `performance.now()`.
  askedAt: -Infinity,
  isOffline: false,
  redraw() {},

  // The one in the finder and the grid.
  get pool() {
    const named = this.all.find(({ name }) => name === chosen("pool"));
    return named ?? this.all.find((each) => each.is_default) ?? this.all[0];
  },

  // Those that the tables and the timeline cover.
  get pools() {
    return chosen("user") || chosen("q") ? this.all : [this.pool];
  },
};

let waiters = [];
let wake = () => {};

// Resolves once we have asked the server anew, with or without an answer.
export function refresh() {
  wake();
  return new Promise((resolve) => waiters.push(resolve));
}

export async function follow(draw) {
  feed.redraw = draw;
  document.addEventListener("visibilitychange", refresh);
  const show = (isOffline) => {
    feed.isOffline = isOffline;
    draw();
  };
  for (;;) {
    const served = waiters;
    waiters = [];
    if (!document.hidden || served.length) {
      const overdue = setTimeout(show, OVERDUE_SECONDS * 1000, true);
      const hasFailed = await catchUp().then(() => false, () => true);
      clearTimeout(overdue);
      show(hasFailed);
    }
    for (const resolve of served) resolve();
    await new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, waiters.length ? 0 : POLL_SECONDS * 1000);
    });
  }
}

async function catchUp() {
  const [askedAt, options] = [performance.now(), { patience: GIVE_UP_SECONDS }];
  const { body: summaries, headers } = await send("pools", options);
  const all = await Promise.all(summaries.map(({ name, version }) =>
    feed.all.find((old) => old.name === name && old.version === version) ?? get(poolPath(name), options)));
  const now = (Date.parse(headers.get("Date")) || Date.now()) / 1000;
  Object.assign(feed, { all, now, askedAt, zones: new URLSearchParams(headers.get("Loadsensors-Zones") ?? "") });
}
