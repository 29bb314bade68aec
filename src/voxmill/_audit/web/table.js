// The table of utterances, a page at a time, with the tools that filter and sort it.

const WIDEST_ID = 26; // characters that the table has room for
const VERDICTS = { keep: "Kept", reject: "Rejected", undecided: "Undecided" };

const checkNamed = (name) => overview.checks.find((check) => check.name === name);

/** Shorten an id in its middle, since ids mostly differ at their ends. */
function idLabel(id) {
  const letters = [...id];
  if (letters.length <= WIDEST_ID) return id || "(no id)";
  return [...letters.slice(0, 8), "…", ...letters.slice(9 - WIDEST_ID)].join("");
}

/** Mark the words that were searched for, and start near the first if it would be out of sight. */
function marked(text, search) {
  const words = folded(search).split(/\s+/).filter(Boolean);
  if (!words.length) return text;
  const pieces = text.split(/(\s+)/);
  const matches = pieces.map((piece) => words.some((word) => folded(piece).includes(word)));
  const first = Math.max(0, matches.indexOf(true));
  const start = pieces.slice(0, first).join("").length > 30 ? Math.max(0, first - 4) : 0;
  const shown = pieces.map((piece, at) => (matches[at] ? el("mark", {}, piece) : piece));
  return [start && "… ", shown.slice(start)];
}

class Table {
  rows = []; // those of the page. They stay in sight, though a decision makes them match no longer
  cursor = -1; // the place among them that keys act on
  detail = null;
  onopen = () => {};
  inTurn = inTurn; // how a command that leaves the open row is run
  #first = 0;
  #hasMore = false;
  #shownQuery = null;

  constructor(pageSize) {
    this.pageSize = pageSize;
    this.search = el("input", {
      type: "search",
      placeholder: "Search texts, ids, files",
      "aria-label": "Search",
      "aria-keyshortcuts": "/",
      value: view.query.search,
      oninput: () => view.change({ search: this.search.value }),
    });
    this.sorter = el("select", {
      "aria-label": "Sort",
      onchange: () => view.change({ sort: this.sorter.value }),
    });
    this.chips = el("div.chips");
    this.tally = {};
    this.advice = el("p.advice");
    this.head = el("tr");
    this.body = el("tbody");
    this.status = el("span", { role: "status" });
    this.turners = [-1, 1].map((step) =>
      el(
        "button.plain",
        { onclick: () => this.inTurn(() => this.turn(step)) },
        step < 0 ? "Previous" : "Next",
      ),
    );
    this.tools = el("div.tools", {}, el("h2", {}, "Utterances"), this.sorter, this.search);
    this.node = el(
      "section.card.utterances",
      {},
      this.tools,
      this.chips,
      this.advice,
      el("table", {}, el("thead", {}, this.head), this.body),
      el("div.pager", {}, this.status, this.turners),
    );
    view.watch(() => this.drawTools());
    view.onchange = () =>
      this.inTurn(() => this.#shownQuery !== view.query && this.load({}), { evenIfStale: true });
  }

  get row() {
    return this.rows[this.cursor];
  }

  get #columns() {
    const texts = [
      { key: "id", title: "Id" },
      { key: "speaker", title: "Speaker" },
      { key: "text", title: "Text" },
    ];
    return [
      ...texts.filter(({ key }) => key === "id" || overview.shown.includes(key)),
      ...overview.measures,
    ];
  }

  /** Return the classes of a column's cells. A narrow screen hides some, but never the sorted one. */
  #classes({ key, unit }) {
    const isSorted = view.query.sort.replace(/^-/, "") === key;
    return `${key}${unit ? ".number" : ""}${isSorted ? ".sorted" : ""}`;
  }

  drawTools() {
    const focused =
      this.node.contains(document.activeElement) && document.activeElement.dataset.name;
    const { query } = view;
    const chip = (filter, value, label, tallied) => {
      const press = {
        "aria-pressed": view.has(filter, value),
        onclick: () => view.toggle(filter, value),
      };
      const figure = tallied && [" ", el("small", { "data-tally": value })];
      return el(
        "button.plain",
        { ...press, "data-name": `${filter} ${value}` },
        el("span", {}, label),
        figure,
      );
    };
    const decides = ["audit", "review"].includes(overview.kind);
    const decisions = {
      undecided: "Undecided",
      keep: "Kept",
      reject: "Rejected",
      corrected: "Corrected",
    };
    const isFiltered = query.search || FILTERS.some((filter) => query[filter].length);
    const clear = () => {
      view.change({ search: "", ...Object.fromEntries(FILTERS.map((filter) => [filter, []])) });
    };
    const group = (...chips) => chips.flat().some(Boolean) && el("span.group", {}, chips);
    fill(
      this.chips,
      group(
        (overview.flagged || view.has("only", "flagged")) &&
          chip("only", "flagged", "Flagged", true),
        decides && chip("only", "new", "New", true),
        decides && overview.lacksSounds && chip("only", "playable", "Playable"),
      ),
      decides &&
        group(
          Object.entries(decisions).map(([name, label]) => chip("decision", name, label, true)),
        ),
      overview.splits.length > 1 && group(overview.splits.map((name) => chip("split", name, name))),
      group(query.check.map((name) => chip("check", name, `${checkNamed(name)?.title ?? name} ×`))),
      group(query.speaker.map((name) => chip("speaker", name, `${idLabel(name)} ×`))),
      isFiltered && el("button.link", { onclick: clear }, "Clear filters"),
    );
    this.drawTally();
    this.advice.textContent =
      query.check.length === 1 ? (checkNamed(query.check[0])?.advice ?? "") : "";

    const option = (value, label) => el("option", { value }, label);
    const sorts = this.#columns.map(({ key, title }) => [
      option(key, `${title} ↑`),
      option(`-${key}`, `${title} ↓`),
    ]);
    const usual = query.check.length === 1 ? "Worst first" : "Corpus order";
    fill(
      this.sorter,
      option("", usual),
      sorts,
      overview.flagged && option("-findings", "Most findings"),
    );
    this.sorter.value = query.sort;
    if (this.search.value !== query.search) this.search.value = query.search;
    fill(
      this.head,
      this.#columns.map((column) => this.#heading(column)),
    );
    this.node.style.setProperty("--letters", Math.min(Math.max(overview.longestId, 7), WIDEST_ID));
    if (focused && document.activeElement === document.body)
      [...this.node.querySelectorAll("[data-name]")]
        .find((each) => each.dataset.name === focused)
        ?.focus();
  }

  drawTally() {
    const tally = { ...this.tally, flagged: overview.flagged };
    for (const figure of this.chips.querySelectorAll("[data-tally]")) {
      const count = tally[figure.dataset.tally];
      figure.textContent = count == null ? "" : counted(count);
    }
  }

  #heading(column) {
    const { key, title, short, unit } = column;
    const { sort } = view.query;
    const [first, second] = unit ? [`-${key}`, key] : [key, `-${key}`];
    const onclick = () => view.change({ sort: sort === first ? second : first });
    const way = sort === key ? "ascending" : sort === `-${key}` ? "descending" : null;
    const button = el("button", { onclick, "data-name": `sort ${key}` }, short ?? title);
    return el(
      `th.${this.#classes(column)}`,
      { scope: "col", title: unit, "aria-sort": way },
      button,
    );
  }

  /** Show the page that has a row at its `start`, or lies `before` or `after` one. */
  async load(place) {
    const { query } = view;
    const page = await backend.page(query, { count: this.pageSize, ...place });
    if (!page.rows.length && page.total) {
      if (place.after != null) return (this.#hasMore = false); // another tab has decided the rest
      return this.load({});
    }
    this.close();
    [this.rows, this.#first, this.cursor] = [page.rows, page.first, -1];
    [this.#shownQuery, this.#hasMore] = [query, page.first + page.rows.length < page.total];
    fill(
      this.body,
      this.rows.map((row, at) => this.#line(row, at)),
    );
    const range = `${counted(page.first + 1)}–${counted(page.first + page.rows.length)}`;
    this.status.textContent = page.total
      ? `${range} of ${counted(page.total)}`
      : "No utterance matches.";
    [page.first > 0, this.#hasMore].forEach((can, at) => {
      this.turners[at].setAttribute("aria-disabled", !can);
      this.turners[at].hidden = page.total <= page.rows.length;
    });
    view.from = page.first ? this.rows[0].row : null;
    view.remember();
    return page.rows.length > 0;
  }

  async turn(step) {
    if (step > 0) return this.#hasMore && this.load({ after: this.rows.at(-1).row });
    return this.#first > 0 && this.load({ before: this.rows[0].row });
  }

  /** Go to the next row or the last one, and say whether there is one. */
  async move(step, { open = Boolean(this.detail) } = {}) {
    let at = this.cursor < 0 ? 0 : this.cursor + step;
    if (!this.rows[at]) {
      const edge = this.row?.row;
      if (!(await this.turn(step))) return false;
      const again = this.rows.findIndex((row) => row.row === edge); // the first page may overlap
      at = step > 0 ? 0 : again > 0 ? again - 1 : this.rows.length - 1;
    }
    if (open) this.open(at);
    else this.#point(at);
    return true;
  }

  /** Open a row, wherever it is, even if it no longer matches. */
  async goTo(number, options) {
    const place = () => this.rows.findIndex((row) => row.row === number);
    if (place() < 0) await this.load({ start: number });
    if (place() < 0) {
      const [row] = await backend.rows([number]);
      if (!row) return;
      this.close();
      if (!this.rows.length) this.status.textContent = "No other utterance matches.";
      this.rows.unshift(row);
      fill(
        this.body,
        this.rows.map((each, at) => this.#line(each, at)),
      );
    }
    this.open(place(), options);
  }

  /** Put newer versions of some rows in their places. */
  update(rows, { evenIfSame = false } = {}) {
    for (const row of rows) {
      const at = this.rows.findIndex((each) => each.row === row.row);
      if (at < 0 || (!evenIfSame && JSON.stringify(row) === JSON.stringify(this.rows[at])))
        continue;
      const old = this.#lineAt(at);
      const hadFocus = old.contains(document.activeElement);
      this.rows[at] = row;
      old.replaceWith(this.#line(row, at));
      if (hadFocus) this.#lineAt(at).querySelector(".opener").focus({ preventScroll: true });
      if (this.detail?.row.row === row.row) this.detail.show(row);
    }
  }

  #lineAt(at) {
    return this.body.querySelectorAll(".line")[at];
  }

  #line(row, at) {
    const verdict = verdictOf(row);
    const tag = (finding) =>
      el(
        isNew(row, finding) ? "span.tag" : "span.tag.settled",
        {},
        checkNamed(finding.check).title,
      );
    const tags = [
      verdict !== "undecided" && el(`span.tag.${verdict}`, {}, VERDICTS[verdict]),
      row.decision?.text && el("span.tag.corrected", {}, "Corrected"),
      isListed(row) &&
        el(
          "span.tag.reject",
          { title: "An audit listed it, so it is left out until it is kept." },
          "Listed",
        ),
      row.findings.map(tag),
    ];
    const cell = (column) => {
      const { key, unit, digits } = column;
      const name = `td.${this.#classes(column)}`;
      if (unit) return el(name, {}, fixed(row[key], digits));
      if (key === "speaker") return el(name, { dir: "auto", title: row.speaker }, row.speaker);
      if (key === "text")
        return el(
          name,
          {},
          el("span.words", { dir: "auto" }, marked(textOf(row), view.query.search)),
          el("span.tags", {}, tags),
        );
      const state = {
        "aria-expanded": this.detail?.row.row === row.row,
        title: [row.id, row.file].join("\n").trim(),
      };
      const opener = el(
        row.hasSound === false ? "button.opener" : "button.opener.drawn",
        state,
        idLabel(row.id),
      );
      return el(name, {}, opener, !overview.shown.includes("text") && el("span.tags", {}, tags));
    };
    const onclick = ({ detail: clicks }) => {
      if (clicks && !getSelection().isCollapsed && line.contains(getSelection().anchorNode)) return;
      this.inTurn(() => {
        const now = this.rows.findIndex((each) => each.row === row.row); // a sort may have come first
        if (this.detail && now === this.cursor) this.close({ focus: true });
        else if (now >= 0) this.open(now);
      });
    };
    const onfocusin = () => this.detail || (this.cursor = at);
    const line = el(`tr.line.${verdict}`, { onclick, onfocusin }, this.#columns.map(cell));
    return line;
  }

  #point(at, options) {
    this.cursor = at;
    this.#lineAt(at).querySelector(".opener").focus(options);
  }

  /** Open a row's details beneath it, and play it. One is open at a time. */
  open(at, { play = true } = {}) {
    this.close();
    const line = this.#lineAt(at);
    const detail = (this.detail = new Detail(this.rows[at]));
    const opened = el("tr.opened", {}, el("td", {}, detail.node));
    line.after(opened);
    line.querySelector(".opener").setAttribute("aria-expanded", true);
    this.#point(at, { preventScroll: true });
    this.onopen(detail);
    const reveal = () =>
      opened.isConnected &&
      [opened, opened.previousSibling].forEach((each) => each.scrollIntoView({ block: "nearest" }));
    reveal();
    detail.load({ play }).then(() => {
      reveal();
      const next = this.detail === detail && this.rows[at + 1];
      if (next) backend.details(next.row).catch(() => {}); // so that a server has it ready
    });
    view.open = detail.row.row;
    view.remember();
  }

  close({ focus = false } = {}) {
    if (!this.detail) return;
    this.detail.close();
    this.detail = view.open = null;
    this.body.querySelector(".opened").remove();
    this.body.querySelector("[aria-expanded=true]").setAttribute("aria-expanded", false);
    if (focus) {
      this.#point(this.cursor);
      view.remember();
    }
  }
}
