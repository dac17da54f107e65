// A section's table, in which each item keeps its row for as long as it is listed.

import { button, byId, fill, keepingFocus, make, setText } from "./dom.js";

export class Table {
  #rows = new Map();

  // A long table shows `most` rows until it is asked for all.
  constructor(id, most) {
    this.most = most;
    this.count = make("span", { className: "count" });
    this.head = make("tr");
    this.body = make("tbody");
    this.table = make("table", {}, make("thead", {}, this.head), this.body);
    this.more = button("Show all", () => {
      this.most = Infinity;
      keepingFocus(() => this.draw(...this.drawn));
    });
    byId(id).firstElementChild.append(" ", this.count);
    byId(id).append(this.table, this.more);
  }

  // `columns` maps each title to what gives an item's content. Empty columns are left out.
  draw(summary, items, columns) {
    this.drawn = [summary, items, columns];
    const shown = items.slice(0, this.most);
    const isAbridged = shown.length < items.length;
    setText(this.count, summary + (isAbridged ? `; the first ${this.most}` : ""));
    this.more.hidden = !isAbridged;
    this.table.hidden = !items.length;
    const filled = Object.entries(columns)
      .map(([title, contentOf]) => [title, shown.map(contentOf)])
      .filter(([, contents]) => contents.some(Boolean));
    fill(this.head, filled.map(([title]) => make("th", {}, title)));
    this.#arrange(shown).forEach((row, at) => {
      fill(row, filled.map(([title, contents]) => cell(title, contents[at])));
    });
  }

  #arrange(items) {
    const rows = new Map(items.map(({ id }) => [id, this.#rows.get(id) ?? make("tr")]));
    for (const [id, row] of this.#rows) if (!rows.has(id)) row.remove();
    this.#rows = rows;
    let next = this.body.firstChild;
    for (const row of rows.values()) {
      if (row === next) next = row.nextSibling;
      else this.body.insertBefore(row, next);
    }
    return [...rows.values()];
  }
}

function cell(title, content) {
  const node = make("td", {}, content && make("div", {}, content));
  node.dataset.label = title;
  return node;
}
