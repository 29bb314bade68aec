// Keeping, rejecting and correcting utterances, and undoing that. Each is saved before the next.

const MOST_UNDONE = 1000;
const STALLED = 2000; // ms that a clip may take to come, before a decision on it is refused

class Deciding {
  #early = null;
  #editor = null;
  #table;
  #history; // of this tab: each row's number, and its decision before and after
  #version = null;

  constructor(table) {
    this.#table = table;
    this.#history = JSON.parse(this.#storage()?.getItem(this.#key) ?? "[]");
    const start = el(
      "button.plain.primary",
      { onclick: () => this.unlessTyping(() => this.resume()) },
      "Review",
      el("kbd", {}, "N"),
    );
    start.title = "Hear the first of these utterances that needs a decision";
    const download =
      backend.download &&
      el("button.plain", { onclick: () => backend.download() }, "Download decisions");
    table.tools.firstChild.after(...[start, download].filter(Boolean));
    table.inTurn = (command) => this.unlessTyping(command);
    view.mayChange = () => this.#mayLeave();
    addEventListener("beforeunload", (event) => this.#editor?.isOpen && event.preventDefault());
    table.onopen = (detail) => detail.node.append(this.#buttons());
  }

  get #key() {
    return `voxmill/${overview.identity}`;
  }

  #storage() {
    try {
      return sessionStorage;
    } catch {
      return null; // in a sandbox
    }
  }

  #buttons() {
    // The second of a double click would fall on the next clip's button.
    const button = (name, label, key, act) =>
      el(name, { onclick: ({ detail }) => detail > 1 || act() }, label, key && el("kbd", {}, key));
    return el(
      "div.actions",
      {},
      button("button.plain.keep", "Keep", "K", () => this.judge("keep")),
      button("button.plain.reject", "Reject", "R", () => this.judge("reject")),
      button("button.plain", "Correct text", "E", () => this.edit()),
      button("button.plain", "Undo", "U", () => this.undo()),
      button("button.link", "Clear decision", "", () => this.#saveInTurn(() => this.#clear())),
    );
  }

  async #clear() {
    const { row } = this.#table;
    if (verdictOf(row) === "undecided" || !(await this.#change(row, () => null))) return;
    say(`Cleared the decision${row.decision.text && " and the correction"}. U undoes that.`);
  }

  /** Open the first row that has no decision, or a finding that came after its decision. */
  async resume() {
    await this.#table.load({ start: "undecided" });
    const { rows } = this.#table;
    if (rows.length && TESTS.unsettled(rows[0])) this.#table.open(0);
    else if (rows.length) say("Every utterance in this list has a decision.");
  }

  /** Decide on the open row and hear the next. With none open, first let it be heard. */
  judge(decision) {
    this.#saveInTurn(() => this.#judge(decision));
  }

  async #judge(decision) {
    const table = this.#table;
    if (!table.detail) return table.row ? table.open(table.cursor) : say("Press N to hear a clip.");
    const waited = new Promise((resolve) => setTimeout(resolve, STALLED, false));
    if (!(await Promise.race([table.detail.hasCome, waited]))) {
      return interrupt("This clip has not come yet, so nothing was decided on it.");
    }
    const { row } = table;
    if (!(await this.#change(row, (old) => ({ decision, text: old?.text ?? "" })))) return;
    say(`${VERDICTS[decision]} ${idLabel(row.id)}.`);
    if (await table.move(1)) return;
    table.close({ focus: true });
    table.cursor = -1;
    say(`${VERDICTS[decision]} ${idLabel(row.id)}. That was the last in this list.`);
  }

  edit() {
    const early = (this.#early = { text: "", isDone: false });
    inTurn(async ({ isStale }) => {
      const table = this.#table;
      if (this.#early === early) this.#early = null;
      if (!table.detail && table.row) table.open(table.cursor);
      if (this.#editor?.isOpen) return this.#editor.focus();
      if (!table.detail) return;
      this.#editor = new Editor(table.detail, early.text, (row, text) => this.#correct(row, text));
      if (early.isDone && !isStale) await this.#editor.save();
      else this.#editor.focus();
    });
  }

  /** Take a key that is meant for the editor, though that has not opened or has lost the focus. */
  takesForText(event) {
    const [early, { key }] = [this.#early, event];
    if (!early) return key.length === 1 && Boolean(this.#editor?.takeFocus());
    event.preventDefault();
    if (key.length === 1) early.text += key;
    if (key === "Backspace") early.text = early.text.slice(0, -1);
    if (key === "Enter") [early.isDone, this.#early] = [true, null];
    return true;
  }

  /** To correct an utterance is to keep it, unless it has been rejected. */
  async #correct(row, text) {
    const isSaved = await this.#change(row, (old) => ({
      decision: old?.decision === "reject" ? "reject" : "keep",
      // Where decisions were joined to the corpus, its text may be an earlier correction.
      text: text === row.text && !overview.hasJoinedDecisions ? "" : text,
    }));
    if (isSaved) say(`Corrected ${idLabel(row.id)}.`);
    return isSaved;
  }

  /** Run a command in its turn, unless it would throw away a correction that is being typed. */
  unlessTyping(command) {
    inTurn(() => this.#mayLeave() && command());
  }

  /** Likewise run a command that saves, unless a failure has left it on another row than it meant. */
  #saveInTurn(command) {
    inTurn(({ isStale }) => !isStale && this.#mayLeave() && command());
  }

  #mayLeave() {
    if (!this.#editor?.isOpen) return true;
    if (!message.matches(".fault:not(:empty)"))
      say("First save the text with Enter, or cancel with Esc.");
    this.#editor.focus();
    return false;
  }

  undo() {
    this.#saveInTurn(() => this.#undo());
  }

  async #undo() {
    const last = this.#history.at(-1);
    if (!last) return say("There is nothing to undo.");
    const [row] = await backend.rows([last.row]);
    const isSame = row?.id === last.id;
    const result = isSame && (await backend.decide(row, last.after, last.before));
    this.#remember(this.#history.slice(0, -1));
    if (!result) return;
    this.#table.update([{ ...row, decision: result.decision }]);
    await this.#table.goTo(last.row);
    if (result.saved) say(`Undid the last change to ${idLabel(row.id)}.`);
    else interrupt(`${idLabel(row.id)} was changed elsewhere since, so that stands.`);
    await this.refresh();
  }

  /**
   * Save what a function makes of a row's decision, and say whether that was done.
   * A change from elsewhere is built on, unless this one would overrule it unseen.
   */
  async #change(row, decide) {
    if (row.repeats)
      throw new Error(
        "Another row has this id, and a decision goes by id. Rename one in the corpus.",
      );
    for (let before = row.decision ?? null; ;) {
      const made = decide(before);
      const seen = [
        ...(before?.findings.split(" ") ?? []),
        ...row.findings.map(({ check }) => check),
      ];
      const after = made && { ...made, findings: [...new Set(seen)].filter(Boolean).join(" ") };
      const overrules = (key) =>
        before?.[key] &&
        before[key] !== "flagged" &&
        before[key] !== row.decision?.[key] &&
        before[key] !== after?.[key];
      if (overrules("decision") || overrules("text")) {
        this.#table.update([{ ...row, decision: before }]);
        const theirs = `${VERDICTS[before.decision] ?? "Listed"}${before.text && ` as “${before.text}”`}`;
        interrupt(
          `${idLabel(row.id)} was changed elsewhere: ${theirs}. To overrule that, do it again.`,
        );
        return false;
      }
      const { saved, decision } = await backend.decide(row, before, after);
      if (saved) {
        if (!sameDecision(before, after))
          this.#remember([...this.#history, { row: row.row, id: row.id, before, after }]);
        this.#table.update([{ ...row, decision }]);
        this.refresh({ rows: false }).catch(() => {});
        return true;
      }
      before = decision;
    }
  }

  #remember(history) {
    this.#history = history.slice(-MOST_UNDONE);
    try {
      this.#storage()?.setItem(this.#key, JSON.stringify(this.#history));
    } catch {} // it is full, so the history ends with the page
  }

  /** Show the totals, and what other tabs have decided. Return the backend's status. */
  async refresh({ rows = true } = {}) {
    const [table, status] = [this.#table, await backend.status()];
    if (JSON.stringify(status.tally) !== JSON.stringify(table.tally)) {
      table.tally = status.tally;
      table.drawTally();
    }
    if (rows && status.version !== this.#version) {
      table.update(await backend.rows(table.rows.map(({ row }) => row)));
      this.#version = status.version;
    }
    return status;
  }
}
