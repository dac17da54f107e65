// Signing in with a token, and out again. The server says who we are, every few seconds.

import { get, session } from "./api.js";
import { button, buttons, byId, code, fill } from "./dom.js";
import { feed } from "./feed.js";
import { ask, field, hint } from "./forms.js";
import { tell } from "./outcome.js";

const TOKEN = "loadsensors-token";
// A tab's own token counts only while the tab's copy of this is the browser's. So a sign-out also
// reaches a tab that was asleep.
const SIGNED_OUT_AT = "loadsensors-signed-out-at";
const CHECK_SECONDS = 3;
const NOBODY = { ...session };

export const signInButton = () => button("Sign in", askForToken);

export function drawAccount() {
  const name = session.user + (session.isManager ? " (manager)" : "");
  fill(byId("account"), session.user ? buttons(name, button("Sign out", signOut)) : signInButton());
}

export function followSession() {
  window.addEventListener("storage", check);
  setInterval(() => document.hidden || check(), CHECK_SECONDS * 1000);
  check();
}

function storedToken() {
  if (sessionStorage.getItem(SIGNED_OUT_AT) !== localStorage.getItem(SIGNED_OUT_AT)) {
    sessionStorage.clear();
  }
  return sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);
}

async function check() {
  const token = storedToken();
  if (token !== session.token) become(NOBODY);
  try {
    const known = token && await identify(token);
    if (known && token === storedToken()) become(known);
  } catch (error) {
    if (error.status !== 403 || token !== storedToken()) return; // An outage signs nobody out.
    for (const storage of [sessionStorage, localStorage]) {
      if (storage.getItem(TOKEN) === token) storage.removeItem(TOKEN);
    }
    become(NOBODY);
    tell({ done: `You were signed out: ${error.message}` });
  }
}

async function identify(token) {
  const me = await get("me", { headers: { Authorization: `Bearer ${token}` } });
  return { token, user: me.user, isManager: me.is_manager, pools: me.pools };
}

function become(known) {
  if (JSON.stringify(known) === JSON.stringify(session)) return;
  Object.assign(session, known);
  feed.redraw();
}

function askForToken() {
  const content = [
    hint("Make a token on a host of the cluster with ", code("loadsensors cells token create page"), "."),
    !isSecureContext && hint("This page is not served over HTTPS, so the network can read your token."),
    field("Token", "token", { type: "password", required: true, autocomplete: "current-password" }),
    field("Stay signed in on this device", "stay", { type: "checkbox" }),
  ];
  ask("Sign in", "Sign in", content, async ({ token, stay }) => {
    if (!/^[!-~]+$/.test(token)) throw new Error("that is no token; paste only the word that begins with lsct_");
    const known = await identify(token);
    const signedOutAt = localStorage.getItem(SIGNED_OUT_AT);
    if (signedOutAt) sessionStorage.setItem(SIGNED_OUT_AT, signedOutAt);
    (stay ? localStorage : sessionStorage).setItem(TOKEN, token);
    become(known);
    return {};
  });
}

function signOut() {
  localStorage.removeItem(TOKEN);
  localStorage.setItem(SIGNED_OUT_AT, Date.now());
  check();
}
