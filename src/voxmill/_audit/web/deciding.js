// Keeping, rejecting and correcting utterances, and undoing that. Each is saved before the next.

const MOST_UNDONE = 1000;

class Deciding {
  #early = null;
  #editor = null;
  #table;
  #history; // of this tab: each row's number, and its decision before and after
  #unsaved = 0; // how many decisions and corrections wait for their turn, or for an answer
  #saves = 0;
  #versions = { tally: -1, rows: -1 }; // of the backend's decisions, as they were last drawn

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
    table.inTurn = (command, options) => this.unlessTyping(command, options);
    view.mayChange = () => this.#mayLeave();
    addEventListener("beforeunload", (event) => {
      if (this.#editor?.isOpen || this.#unsaved) event.preventDefault();
    });
    table.onopen = (detail) => detail.node.append(this.#buttons(detail));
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

  #buttons(detail) {
    // The second of a double click would fall on the next clip's button.
    const button = (name, label, key, act) =>
      el(name, { onclick: ({ detail }) => detail > 1 || act() }, label, key && el("kbd", {}, key));
    const ofThisRow = (command) => () =>
      this.#saveInTurn(() => this.#table.detail === detail && command());
    return el(
      "div.actions",
      {},
      button(
        "button.plain.keep",
        "Keep",
        "K",
        ofThisRow(() => this.#judge("keep")),
      ),
      button(
        "button.plain.reject",
        "Reject",
        "R",
        ofThisRow(() => this.#judge("reject")),
      ),
      button("button.plain", "Correct text", "E", () => this.edit(detail)),
      button("button.plain", "Undo", "U", () => this.undo()),
      button(
        "button.link",
        "Clear decision",
        "",
        ofThisRow(() => this.#clear()),
      ),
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
    const late = "This clip has not come, so nothing was decided on it.";
    const waited = new Promise((resolve) => setTimeout(resolve, STALLED, false));
    const hasCome = await Promise.race([table.detail.hasCome, waited]).catch((error) => {
      table.open(table.cursor); // which asks again
      throw new Error(`${late} ${error.message}`);
    });
    if (!hasCome) return interrupt(late);
    const { row } = table;
    if (!(await this.#change(row, (old) => ({ decision, text: old?.text ?? "" })))) return;
    const done = `${VERDICTS[decision]} ${idLabel(row.id)}.`;
    if (await sayAndThen(done, () => table.move(1))) return;
    table.close({ focus: true });
    table.cursor = -1;
    say(`${done} That was the last in this list.`);
  }

  /** Correct the text of the row that is open by then, which must be the one `meant`, if any. */
  edit(meant) {
    const early = (this.#early = new EarlyTyping());
    this.#unsaved++;
    inTurn(async ({ isStale }) => {
      const table = this.#table;
      this.#unsaved--; // from here on, the editor is open
      if (this.#early === early) this.#early = null;
      if (early.ending === "Escape") return;
      if (isStale || (meant && meant !== table.detail)) return this.#refuse(early);
      if (!table.detail && table.row) table.open(table.cursor);
      if (this.#editor?.isOpen) return this.#editor.focus();
      if (!table.detail) return;
      this.#editor = new Editor(table.detail, early.text, (row, text) => this.#correct(row, text));
      if (early.ending && early.isPlain) return this.#editor.save();
      this.#editor.focus();
      if (!early.isPlain) interrupt("The clip came late, and some keys missed its text.");
    });
  }

  /** Give back what was typed for another row than the open one. */
  #refuse({ text }) {
    ignoring.remove();
    const typed = text.trim() && `, so “${text.trim()}” is not saved`;
    interrupt(`${message.textContent} No text was opened${typed}.`.trim());
    sayIgnored();
  }

  /** Take a key that is meant for the editor, though that has not opened or has lost the focus. */
  takesForText(event) {
    if (this.#early?.ending === null) return this.#early.take(event);
    return isCharacter(event) && Boolean(this.#editor?.takeFocus());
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

  /** Run a command in its turn, unless it is stale or would throw away a correction being typed. */
  unlessTyping(command, { evenIfStale = false } = {}) {
    return inTurn(({ isStale }) =>
      isStale && !evenIfStale ? sayIgnored() : this.#mayLeave() && command(),
    );
  }

  async #saveInTurn(command) {
    this.#unsaved++;
    await this.unlessTyping(command);
    this.#unsaved--;
  }

  #mayLeave() {
    if (!this.#editor?.isOpen) return true;
    if (!showsFault()) say("First save the text with Enter, or cancel with Esc.");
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
    const result = row?.id === last.id && (await this.#decide(row, last.after, last.before));
    this.#remember(this.#history.slice(0, -1));
    if (!result) return;
    const name = idLabel(row.id);
    const show = () => this.#table.goTo(last.row);
    this.#table.update([{ ...row, decision: result.decision }]);
    if (sameDecision(result.decision, last.before)) {
      const change = `last change to ${name}`;
      return sayAndThen(
        result.saved ? `Undid the ${change}.` : `The ${change} is gone already.`,
        show,
      );
    }
    await show();
    interrupt(`${name} was changed elsewhere since, so that stands.`);
  }

  async #decide(row, before, after) {
    try {
      return await backend.decide(row, before, after);
    } catch (error) {
      const doubt = error instanceof NoAnswer ? " may not have been saved." : ":";
      throw new Error(`${idLabel(row.id)}${doubt} ${error.message}`);
    } finally {
      this.#saves++;
      this.#drawTally().catch(() => {});
    }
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
      const last = this.#history.at(-1); // whose answer may have been lost
      const isOwn = last?.row === row.row && sameDecision(last.after, before);
      if (!isOwn && (overrules("decision") || overrules("text"))) {
        this.#table.update([{ ...row, decision: before }]);
        const theirs = `${VERDICTS[before.decision] ?? "Listed"}${before.text && ` as “${before.text}”`}`;
        interrupt(
          `${idLabel(row.id)} was changed elsewhere: ${theirs}. To overrule that, do it again.`,
        );
        return false;
      }
      const change = { row: row.row, id: row.id, before, after };
      const { saved, decision } = await this.#decide(row, before, after).catch((error) => {
        this.#note(change); // only its answer may have been lost, and undoing it does no harm
        throw error;
      });
      if (saved) {
        this.#note(change);
        this.#table.update([{ ...row, decision }]);
        return true;
      }
      before = decision;
    }
  }

  /** Add a change to the history: once, however often it was tried. */
  #note(change) {
    const isRepeated = JSON.stringify(change) === JSON.stringify(this.#history.at(-1));
    if (!isRepeated && !sameDecision(change.before, change.after))
      this.#remember([...this.#history, change]);
  }

  #remember(history) {
    this.#history = history.slice(-MOST_UNDONE);
    try {
      this.#storage()?.setItem(this.#key, JSON.stringify(this.#history));
    } catch {} // it is full, so the history ends with the page
  }

  async #drawTally() {
    const [table, status] = [this.#table, await backend.status()];
    if (status.version > this.#versions.tally) {
      [this.#versions.tally, table.tally] = [status.version, status.tally];
      table.drawTally();
    }
    return status;
  }

  /** Show the totals, and what other tabs have decided. Return the backend's status. */
  async refresh() {
    const status = await this.#drawTally();
    const rows = status.version !== this.#versions.rows && (await this.latestRows());
    if (rows) {
      this.#table.update(rows);
      this.#versions.rows = status.version;
    }
    return status;
  }

  /**
   * Fetch the table's rows again, or return null if they may not be drawn now. No row changes
   * under a key that is waiting, which would overrule that change unseen.
   */
  async latestRows() {
    const [shown, saves] = [this.#table.rows, this.#saves];
    const rows = await backend.rows(shown.map(({ row }) => row));
    return isIdle() && shown === this.#table.rows && saves === this.#saves ? rows : null;
  }
}

/** Say that something is saved, and go on. If going on fails, it is still said. */
async function sayAndThen(saved, goOn) {
  say(saved);
  try {
    return await goOn();
  } catch (error) {
    throw new Error(`${saved} ${error.message}`);
  }
}
