// Standing in line. A wait is a request that stays open, so it lasts only as long as the page.

import { Refusal, change, session } from "./api.js";
import { button, byId, fill } from "./dom.js";
import { feed, refresh } from "./feed.js";
import { ask, hint } from "./forms.js";
import { tell } from "./outcome.js";
import { taker, termFields, terms } from "./taking.js";
import { fold, plural, sentence } from "./words.js";

const WAIT_SECONDS = 86400;
const RETRY_MS = 1000;
const LOOK_MS = 200;

// This page's one wait. A browser opens only a few connections to a server.
let current = null;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const ownWaits = () => feed.all.flatMap(({ waiting }) => waiting)
  .filter(({ id, owner }) => id && owner === session.user);

export function wait(pool, asked) {
  const what = asked.ids ? fold(asked.ids) : plural(asked.count, "cell");
  const content = [hint("You stay in line while this page is open, for a day at most."), termFields(pool)];
  const take = taker(pool);
  ask(`Wait for ${what}`, "Wait", content, (values) => {
    if (current) throw new Error(`this page already waits for ${current.what}; leave that line first`);
    return join(what, (options) => take({ ...asked, ...terms(values), wait: WAIT_SECONDS }, options));
  });
}

// Settles once the server lists the wait, or has answered. Until then the form stays open.
async function join(what, take) {
  const others = new Set(ownWaits().map(({ id }) => id));
  const own = { what, others, token: session.token, leaving: new AbortController() };
  const attempt = () => take({ signal: own.leaving.signal, patience: null });
  const first = attempt();
  let answer = null;
  first.then(() => { answer = first; }, () => { answer = first; });
  current = own;
  while (!answer && !rowOf(own)) await pause(LOOK_MS).then(refresh);
  if (answer) {
    current = null;
    return answer;
  }
  own.isListed = true;
  stand(own, first, attempt);
  return {};
}

async function stand(own, first, attempt) {
  let outcome = null;
  for (let request = first; !outcome; request = outcome ? null : attempt()) {
    outcome = await request.catch(async (error) => {
      // An outage keeps our place, so we ask again.
      if (error instanceof Refusal && error.status < 500) return { done: `No lease: ${error.message}` };
      own.problem = error.message;
      if (!own.leaving.signal.aborted) await pause(RETRY_MS);
      return own.leaving.signal.aborted && { done: "You have left the line" };
    });
  }
  current = null;
  tell(outcome);
  refresh();
}

const rowOf = (own) => ownWaits().find(({ id }) => !own.others.has(id));

export function drawWait() {
  if (current && current.token !== session.token) current.leaving.abort();
  const row = current?.isListed && !feed.isOffline && rowOf(current);
  const said = row
    ? `You are number ${row.place} in line for ${row.wants}${row.reason ? `: ${row.reason}` : ""}`
    : `Asking again for ${current?.what}${current?.problem ? `: ${current.problem}` : ""}`;
  fill(byId("wait"), current?.isListed && [sentence(said), " ", button("Leave the line", () => current?.leaving.abort())]);
}

export function leaveButton({ id, owner, wants }) {
  if (!id || !(session.isManager || owner === session.user)) return null;
  const leave = async () => {
    const done = await change("DELETE", `waiting/${id}`).then(
      () => `Took the request for ${wants} out of the line`,
      (error) => error.message,
    );
    tell({ done });
    refresh();
  };
  return button(owner === session.user ? "Leave the line" : "Remove", leave);
}

window.addEventListener("beforeunload", (event) => current && event.preventDefault());
