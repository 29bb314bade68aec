// The table of utterances: filtered, searched, sorted, and shown a page at a time.

const KEYS = "/ search · ↑ ↓ move · Enter open · Esc close";

/** Shorten an id in its middle, since ids mostly differ at their ends. */
function idLabel(id) {
  const letters = [...id];
  if (letters.length <= WIDEST_ID) return id || "(no id)";
  return [...letters.slice(0, 8), "…", ...letters.slice(9 - WIDEST_ID)].join("");
}

class Table {
  #watchers = [];
  #filter = null;
  #sort = null; // a column's key, and 1 or -1
  #rows = [];
  #page = 0;
  #opened = null;
  #searchable = null;

  constructor(data, pageSize) {
    Object.assign(this, { data, pageSize });
    const { columns } = data;
    this.columns = [
      { key: "id", title: "Id" },
      { key: "speaker", title: "Speaker" },
      { key: "text", title: "Text" },
      ...MEASURES,
      { key: "findings", title: "Findings" },
    ].filter(({ key }) => (key === "findings" ? data.findings.size : columns[key]));
    this.search = el("input", {
      type: "search",
      placeholder: "Search ids, speakers, texts",
      "aria-label": "Search",
      "aria-keyshortcuts": "/",
      oninput: () => this.#choose(),
    });
    this.headings = this.columns.map((column) => this.#heading(column));
    const longest = columns.id.reduce((most, id) => Math.max(most, id.length), 7);
    if (columns.text) this.headings[0].style.setProperty("--letters", Math.min(longest, WIDEST_ID));
    this.body = el("tbody", { onkeydown: (event) => this.#onKey(event) });
    this.status = el("span", { role: "status" });
    this.advice = el("p.advice");
    this.turners = [-1, 1].map((step) =>
      el("button.plain", { onclick: () => this.#turn(step) }, step < 0 ? "Previous" : "Next"),
    );
    const playable = Object.keys(data.details).map(Number).filter((r) => data.details[r].audio);
    const filters = [
      data.findings.size && { label: "Flagged", rows: () => [...data.findings.keys()] },
      data.kind === "audit" && playable.length && { label: "Playable", rows: () => playable },
    ];
    const paged = columns.id.length > pageSize;
    this.node = el(
      "section.card.utterances",
      {},
      el("div.tools", {}, el("h2", {}, "Utterances"), this.#chips(filters), this.search),
      this.advice,
      el("table", {}, el("thead", {}, el("tr", {}, this.headings)), this.body),
      el("div.pager", {}, this.status, el("small.keys", {}, KEYS), paged && this.turners),
    );
    this.#choose();
  }

  /** Call a function with the filter in force, whenever that changes. */
  watch(watcher) {
    this.#watchers.push(watcher);
  }

  toggle(filter) {
    this.#filter = this.#filter === filter ? null : filter;
    this.#setSort(null);
    this.#watchers.forEach((watcher) => watcher(this.#filter));
    this.#choose();
    this.node.firstChild.scrollIntoView({ block: "nearest" });
  }

  /** Return a button for each of these filters, and one that clears any other. */
  #chips(filters) {
    const chip = (filter) => {
      const press = { "aria-pressed": false, onclick: () => this.toggle(filter) };
      const button = el("button.plain", press, filter.label);
      this.watch((active) => button.setAttribute("aria-pressed", active === filter));
      return button;
    };
    const clear = () => {
      this.toggle(null);
      this.search.focus();
    };
    const other = el("button.plain", { "aria-pressed": true, hidden: "", onclick: clear });
    this.watch((active) => {
      other.hidden = !active || filters.includes(active);
      other.textContent = `${active?.label} ×`;
    });
    return [other, filters.map((filter) => filter && chip(filter))];
  }

  #heading({ key, title, short, unit }) {
    const onclick = () => {
      const first = unit || key === "findings" ? -1 : 1;
      this.#setSort({ key, way: this.#sort?.key === key ? -this.#sort.way : first });
      this.#choose();
    };
    const button = el("button", { onclick }, short ?? title);
    return el(`th.${key}${unit ? ".number" : ""}`, { scope: "col", title: unit }, button);
  }

  #setSort(sort) {
    this.#sort = sort;
    this.headings.forEach((heading, at) => {
      if (this.columns[at].key !== sort?.key) heading.removeAttribute("aria-sort");
      else heading.setAttribute("aria-sort", sort.way > 0 ? "ascending" : "descending");
    });
  }

  #choose() {
    const { columns, findings } = this.data;
    let rows = this.#filter ? [...this.#filter.rows()] : [...columns.id.keys()];
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) {
      const searched = [columns.id, columns.speaker, columns.split, columns.text].filter(Boolean);
      this.#searchable ??= columns.id.map((_, row) => {
        const titles = (findings.get(row) ?? []).map(({ check }) => `${check.title} ${check.name}`);
        return [...searched.map((column) => column[row]), ...titles].join(" ").toLowerCase();
      });
      rows = rows.filter((row) => words.every((word) => this.#searchable[row].includes(word)));
    }
    if (this.#sort) {
      const { key, way } = this.#sort;
      const values = columns[key] ?? columns.id.map((_, row) => findings.get(row)?.length ?? 0);
      const { compare } = new Intl.Collator("en", { numeric: true });
      const order = typeof values[0] === "string" ? compare : (a, b) => a - b;
      const unknown = (row) => values[row] == null;
      rows.sort((a, b) => unknown(a) - unknown(b) || way * order(values[a], values[b]));
    }
    this.#rows = rows;
    this.advice.textContent = this.#filter?.advice ?? "";
    this.#show(0);
  }

  #turn(step) {
    const page = this.#page + step;
    if (page < 0 || page * this.pageSize >= this.#rows.length) return false;
    this.#show(page);
    return true;
  }

  #show(page) {
    [this.#page, this.#opened] = [page, null];
    const [first, total] = [page * this.pageSize, this.#rows.length];
    const shown = this.#rows.slice(first, first + this.pageSize);
    this.body.replaceChildren(...shown.map((row) => this.#line(row)));
    const range = `${counted(first + 1)}–${counted(first + shown.length)} of ${counted(total)}`;
    this.status.textContent = total ? range : "No utterance matches.";
    this.turners[0].setAttribute("aria-disabled", !page);
    this.turners[1].setAttribute("aria-disabled", first + shown.length >= total);
  }

  #line(row) {
    const { columns, findings, details } = this.data;
    const cell = ({ key, unit, digits }) => {
      if (unit) return el(`td.${key}.number`, {}, fixed(columns[key][row], digits));
      if (key === "findings") {
        const tag = ({ check }) => el("span.tag", {}, check.title);
        return el("td.findings", {}, findings.get(row)?.map(tag));
      }
      if (key !== "id") return el(`td.${key}`, { dir: "auto" }, columns[key][row]);
      const id = columns.id[row];
      const name = details[row] ? "button.opener.drawn" : "button.opener";
      return el("td.id", {}, el(name, { "aria-expanded": false, title: id }, idLabel(id)));
    };
    const line = el("tr.line", { onclick: () => this.#open(line, row) }, this.columns.map(cell));
    return line;
  }

  /** Open a row's details beneath it, or close them. One is open at a time. */
  #open(line, row) {
    const was = this.#opened;
    was?.nextSibling.remove();
    was?.querySelector("button").setAttribute("aria-expanded", false);
    this.#opened = was === line ? null : line;
    if (!this.#opened) return;
    const cell = el("td", { colspan: this.columns.length }, detail(this.data, row));
    line.after(el("tr.opened", {}, cell));
    line.querySelector("button").setAttribute("aria-expanded", true);
    line.nextSibling.scrollIntoView({ block: "nearest" });
  }

  #onKey(event) {
    const openers = () => [...this.body.querySelectorAll(".opener")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const at = openers().indexOf(event.target);
    if (event.key === "Escape" && this.#opened) {
      this.#opened.querySelector("button").focus();
      this.#open(this.#opened);
    } else if (step && at >= 0) {
      event.preventDefault();
      const next = openers()[at + step] ?? (this.#turn(step) && openers().at(step > 0 ? 0 : -1));
      if (next) next.focus();
    }
  }
}
