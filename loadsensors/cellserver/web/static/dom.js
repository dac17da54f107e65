// Drawing. Only what has changed is touched, so the focus and selected text stay where they are.
// Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...present(children));
  return node;
}

export const code = (text) => make("code", {}, text);
export const buttons = (...all) => make("span", { className: "buttons" }, ...all);

export const button = (text, onclick, properties = {}) =>
  make("button", { type: "button", onclick, ...properties }, text);

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function setAlert(id, text) {
  setText(byId(id), text || "");
  byId(id).hidden = !text;
}

export function setOptions(list, values, blank) {
  const options = values.map((value) => new Option(value, value));
  fill(list, blank ? [new Option(blank, ""), ...options] : options);
}

// If the drawing takes away what has the focus, the part of the page around it gets the focus.
export function keepingFocus(draw) {
  const before = document.activeElement;
  const around = before.closest("section, dialog, header, #notices");
  draw();
  if (!around || (before.isConnected && before.getClientRects().length)) return;
  const home = [around, byId("finder")].find((part) => part.offsetHeight);
  if (home && [before, document.body].includes(document.activeElement)) {
    home.tabIndex = -1;
    home.focus({ preventScroll: true });
  }
}

export function fill(parent, content) {
  const nodes = present([content]).map((each) => (each instanceof Node ? each : new Text(each)));
  nodes.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (old) patch(old, node);
    else parent.append(node);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

function patch(old, node) {
  if (old.nodeName !== node.nodeName) {
    old.replaceWith(node);
  } else if (old instanceof Text) {
    setText(old, node.data);
  } else {
    for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
      const value = node.getAttribute(name);
      if (value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else if (name === "style") old.style.cssText = value; // The policy forbids the attribute.
      else old.setAttribute(name, value);
    }
    old.onclick = node.onclick;
    fill(old, [...node.childNodes]);
  }
}

const present = (content) => content.flat(Infinity).filter((each) => each || each === 0);
