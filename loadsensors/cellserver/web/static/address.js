// Every choice is kept after the address's #, so that a view can be bookmarked and passed on.

import { byId, make } from "./dom.js";

const choices = () => new URLSearchParams(location.hash.slice(1));

export const chosen = (key) => (choices().get(key) ?? "").trim();
export const isTicked = (key) => !["", "0", "false", "no"].includes(chosen(key));
export const allChosen = (key) => choices().getAll(key);
export const onChoice = (listener) => window.addEventListener("hashchange", listener);

// Names the page's current view with these changes. A link to it leaves a step for Back.
export const link = (text, changes) => make("a", { href: changed(changes) }, text);

export function choose(changes) {
  history.replaceState(history.state, "", changed(changes));
  window.dispatchEvent(new Event("hashchange"));
}

// Opens a dialog in a step of its own, so that Back closes the dialog.
export function visit(changes) {
  history.pushState({ isVisit: true }, "", changed(changes));
  window.dispatchEvent(new Event("hashchange"));
}

export function endVisit(changes) {
  if (history.state?.isVisit) history.back();
  else choose(changes);
}

// Keeps the control with this id and the choice of this name the same.
export function bind(key) {
  const control = byId(key);
  const isTick = control.type === "checkbox";
  const value = () => (isTick ? (control.checked ? "1" : "") : control.value.trim());
  const show = () => {
    if (isTick) control.checked = isTicked(key);
    else if (value() !== chosen(key)) control.value = chosen(key);
  };
  for (const event of ["input", "change"]) {
    control.addEventListener(event, () => choose({ [key]: value() }));
  }
  onChoice(show);
  show();
}

function changed(changes) {
  const all = choices();
  for (const [key, values] of Object.entries(changes)) {
    all.delete(key);
    for (const value of [values].flat().filter(Boolean)) all.append(key, value);
  }
  return `#${all}`.replaceAll("%3D", "=");
}
