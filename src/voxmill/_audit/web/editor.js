// Correcting the text of the open utterance.

const MODIFIERS = ["Shift", "Control", "Alt", "AltGraph", "Meta", "CapsLock"];

/** What is typed for an editor that is still waiting for its turn. */
class EarlyTyping {
  text = ""; // to go after the row's own
  ending = null; // Enter or Escape
  isPlain = true; // unless a key did more than add to the end, which only the editor can follow

  take(event) {
    const { key } = event;
    if (isCharacter(event) || key === "Enter") event.preventDefault();
    if (isCharacter(event)) this.text += key;
    else if (key === "Escape" || (key === "Enter" && !event.shiftKey)) this.ending = key;
    else if (key === "Backspace" && this.text) this.text = this.text.slice(0, -1);
    else if (!MODIFIERS.includes(key)) this.isPlain = false;
    return true;
  }
}

class Editor {
  #detail;
  #row; // as it was when the person last saw it
  #correct;
  #box;
  #isSaving = false;

  /** `correct` saves a row's new text, and says whether it did. */
  constructor(detail, typed, correct) {
    [this.#detail, this.#row, this.#correct] = [detail, detail.row, correct];
    const save = () => {
      this.#isSaving = true;
      this.#box.blur(); // so that a key that follows is a command, and waits its turn
      inTurn(({ isStale }) => {
        if (!isStale) return this.save();
        sayIgnored();
        this.#stayOpen();
      });
    };
    const onkeydown = (event) => {
      if (event.isComposing) return;
      if (event.key === "Escape") this.#close();
      else if (event.key === "Enter" && event.shiftKey) detail.player?.play(0);
      else if (event.key === "Enter") save();
      else return;
      event.preventDefault();
      event.stopPropagation();
    };
    this.#box = el("textarea", { dir: "auto", rows: 2, "aria-label": "Corrected text", onkeydown });
    this.#box.value = textOf(this.#row) + typed;
    const hint = el("p.aside", {}, [
      [el("button.link", { onclick: save }, "Save"), " (Enter) · "],
      [el("button.link", { onclick: () => this.#close() }, "Cancel"), " (Esc) · "],
      "Shift+Enter plays it again",
    ]);
    fill(detail.text, this.#box, hint);
  }

  get isOpen() {
    return this.#box.isConnected;
  }

  focus() {
    this.#box.focus();
  }

  /** Take the focus back for more typing, and say whether that was done. */
  takeFocus() {
    if (!this.isOpen || this.#isSaving) return false;
    this.focus();
    return true;
  }

  /** Save and close. If that fails, what was typed stays. */
  async save() {
    const text = this.#box.value
      .replace(/[\s\p{Cc}]+/gu, " ")
      .trim()
      .toWellFormed();
    this.#isSaving = true;
    try {
      if (!text)
        return say("A text cannot be empty. To leave the clip out, reject it.", { fault: true });
      if (text === textOf(this.#row) || (await this.#correct(this.#row, text))) this.#close();
      this.#row = this.#detail.row;
    } finally {
      this.#stayOpen();
    }
  }

  #stayOpen() {
    this.#isSaving = false;
    this.focus();
  }

  #close() {
    this.#box.remove();
    this.#detail.show(this.#detail.row);
    this.#detail.node.closest("tr")?.previousSibling.querySelector(".opener").focus();
  }
}
