// A dialog that asks before an action, and stays open with the reason if that is refused.

import { button, buttons, byId, make, setText } from "./dom.js";
import { refresh } from "./feed.js";
import { tell } from "./outcome.js";
import { sentence } from "./words.js";

export function field(title, name, properties = {}) {
  const plain = { name, autocomplete: "off", autocapitalize: "off", spellcheck: false };
  const input = make("input", { ...plain, ...properties });
  const isTick = input.type === "checkbox";
  return make("label", { className: isTick ? "tick" : "" }, isTick ? [input, title] : [title, input]);
}

export const hint = (...content) => make("p", { className: "hint" }, ...content);

// `act` gets the fields' values by name, and gives what `tell` is to say.
export function ask(title, verb, content, act) {
  const problem = make("p", { className: "bad", role: "alert", tabIndex: -1 });
  const submit = make("button", { className: "main" }, verb);
  const back = button("Back", () => dialog.close());
  const form = make("form", {}, make("h2", {}, title), content, problem, buttons(submit, back));
  const dialog = make("dialog", { className: "ask", ariaLabel: title }, form);
  dialog.addEventListener("close", () => dialog.remove());
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      tell(await act(Object.fromEntries([...new FormData(form)].map(([name, text]) => [name, text.trim()]))));
      await refresh();
      dialog.close();
      focusOnResult();
    } catch (error) {
      if (!dialog.open) tell({ done: `${title}: ${error.message}` });
      setText(problem, sentence(error.message));
      problem.focus(); // That also scrolls to it.
    }
    submit.disabled = false;
  });
  document.body.appendChild(dialog).showModal();
}

// The button that opened the form may be gone, or may now stand for other cells.
function focusOnResult() {
  const candidates = [byId("outcome"), byId("wait").lastChild, byId("account").querySelector("button"), byId("close")];
  for (const node of candidates) {
    node?.focus?.({ preventScroll: true });
    if (document.activeElement === node) return;
  }
}

window.addEventListener("popstate", () => document.querySelector(".ask")?.close());
