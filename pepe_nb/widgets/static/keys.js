// A key presses the button, or enters the field, that has it as its data-key.

import { insertText, takesText } from "./forms.js";

const KEPT_MS = 5000;
const PAUSE_MS = 700;

export class Keys {
  #root;
  #link;
  #early = []; // pressed while Python was answering, and meant for the page that it draws
  #lostAt = null; // when a key was last ignored

  constructor(root, link) {
    this.#root = root;
    this.#link = link;
    root.addEventListener("keydown", (event) => this.#onKey(event));
  }

  /** After a long wait nobody knows what their keys would land on, and half a note would be read as commands. */
  get areIgnored() {
    if (this.#early.length && Date.now() - this.#link.waiting[0]?.at > KEPT_MS) {
      this.#early = [];
      this.#lostAt = Date.now();
    }
    if (!this.#link.waiting.length && Date.now() - this.#lostAt > PAUSE_MS) this.#lostAt = null;
    return this.#lostAt !== null;
  }

  /** Put the focus where letters are commands, and the arrows scroll the text. */
  goHome() {
    (this.#root.querySelector("[data-reading]") ?? this.#root).focus({ preventScroll: true });
  }

  catchUp() {
    while (this.#early.length && !this.#link.waiting.length) {
      const target = this.#root.contains(document.activeElement) ? document.activeElement : this.#root;
      this.#press(this.#early.shift(), target);
    }
  }

  #onKey(event) {
    const { key, target } = event;
    if (event.isComposing || event.altKey) return;
    // Jupyter takes a plain key on anything that has the focus, and would add, cut or delete a cell.
    if (!event.ctrlKey && !event.metaKey) event.stopPropagation();
    if (event.ctrlKey || event.metaKey) {
      if (key === "Enter" && this.#submit(target)) event.preventDefault();
    } else if (event.repeat && !takesText(target) && this.#wouldRepeatAWrite(key, target)) {
      event.preventDefault();
    } else if (!isField(target) && this.#mustWait(key)) {
      if (this.areIgnored) this.#lostAt = Date.now();
      else if (!event.repeat) this.#early.push(key);
      event.preventDefault();
    } else if (this.#command(key, target)) {
      event.preventDefault();
    }
  }

  #mustWait(key) {
    const isLetter = key.length === 1 && key !== " ";
    const isTyping = isLetter || [" ", "Enter", "Escape", "Backspace"].includes(key);
    if (this.#early.length || this.areIgnored) return isTyping;
    return isLetter && this.#link.waiting.length > 0;
  }

  #wouldRepeatAWrite(key, target) {
    const control = key === "Enter" ? target : this.#control(key);
    return control?.matches("button:not([data-repeats])");
  }

  #press(key, target) {
    if (this.#command(key, target) || !takesText(target)) return;
    if (key === "Backspace") insertText(target, "", Math.max(0, target.selectionStart - 1));
    else insertText(target, key === "Enter" ? "\n" : key);
  }

  #command(key, target) {
    if (key === "Escape") {
      if (isField(target) || target.matches("select")) this.goHome();
      else this.#root.closest(".jp-Cell")?.focus({ preventScroll: true });
      return true;
    }
    if (key === "Enter" && takesText(target) && target.matches("input")) {
      if (!this.#submit(target)) target.dispatchEvent(new Event("change", { bubbles: true }));
      if (target.dataset.key) this.goHome();
      return true;
    }
    const control = isField(target) ? null : this.#control(key);
    if (control?.matches("button")) {
      this.goHome();
      control.click();
    } else if (control) {
      control.focus();
      control.setSelectionRange(control.value.length, control.value.length);
    }
    // Where letters are commands, none may choose an option in a list that still has the focus.
    return Boolean(control) || (/^\S$/.test(key) && target.matches("select") && Boolean(this.#control("/")));
  }

  #control(key) {
    return this.#root.querySelector(`[data-key="${CSS.escape(key.toLowerCase())}"]`);
  }

  #submit(field) {
    const form = field.closest("[data-form]");
    const buttons = [...(form?.querySelectorAll("[data-submits]") ?? [])];
    const button = buttons.find((each) => each.closest("[data-form]") === form); // and not an inner form's
    button?.click();
    return Boolean(button);
  }
}

function isField(element) {
  return takesText(element) || element.matches("[type=date]");
}
