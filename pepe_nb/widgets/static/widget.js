// Shows the HTML that Python draws, and tells Python what was done to it. Python decides everything else.
//
//   data-do, data-with   the event that a control sends, and the ids that it was drawn with
//   data-moves           it changes what is on show, so the focus goes there
//   data-repeats         a quick second press counts too
//   data-place           where the answer to a control inside it is shown
//   data-reveal          scrolled into view when it appears; "list" moves only its own list, "form" takes the
//                        focus, and "action" scrolls itself to the call that differed, or its first action

import { Forms, insertText, takesText } from "./forms.js";
import { Keys } from "./keys.js";
import { Link } from "./link.js";
import { morph } from "./morph.js";
import { Reading } from "./reading.js";

const TYPING_MS = 250;
const UPLOAD_BYTES = 2 ** 21; // well under the server's limit for one message
const TROUBLES = {
  ended: "The kernel has stopped, so nothing here works any more. Run the cell again, or reload the page.",
  cut: "The server has gone, or can't be reached. Nothing is saved until it is back.",
  stalled: "The kernel is busy. What you clicked or typed will be done when it is free.",
  ignored: "The kernel is too busy to follow the keys, so those were ignored. Clicks are kept.",
  busy: "The kernel is busy with a cell. The run goes on, and Stop still works.",
};

class View {
  #model;
  #root = document.createElement("div");
  #page = document.createElement("div");
  #status = document.createElement("div");
  #reading = new Reading();
  #revealed = new WeakSet();
  #link;
  #forms;
  #keys;
  #typing;
  #watch = setInterval(() => this.#showTrouble(), 200);
  #drawn = false;
  #lastUsed = null;

  constructor(model, el) {
    const root = this.#root;
    this.#model = model;
    this.#link = new Link(model);
    this.#forms = new Forms(this.#link);
    this.#keys = new Keys(root, this.#link);
    root.className = "pn tex2jax_ignore mathjax_ignore";
    root.tabIndex = -1;
    this.#page.className = "pn-page";
    this.#status.className = "pn-status";
    this.#status.role = "status";
    root.append(this.#page, this.#status);
    el.append(root);
    root.addEventListener("click", (event) => this.#onClick(event));
    root.addEventListener("input", (event) => this.#onInput(event.target));
    root.addEventListener("change", (event) => this.#onChange(event.target));
    model.on("change:_page change:_reading change:_done", () => this.#draw());
    this.#draw();
  }

  close() {
    clearInterval(this.#watch);
    this.#link.close();
  }

  #draw() {
    const hadFocus = this.#root.contains(document.activeElement);
    const fresh = document.createElement("template");
    fresh.innerHTML = this.#model.get("_page");
    this.#reading.keepingPlace(() => morph(this.#page, fresh.content, this.#forms.isAhead));
    for (const event of this.#link.waiting) event.control?.setAttribute("aria-busy", "true");
    this.#reading.draw(this.#page.querySelector("[data-reading]"), this.#model.get("_reading"));
    const focus = document.activeElement;
    if (hadFocus && (!this.#root.contains(focus) || focus.disabled)) this.#keys.goHome();
    for (const element of this.#page.querySelectorAll("[data-reveal]")) this.#reveal(element, hadFocus);
    if (!this.#link.waiting.length) {
      showRowOf(this.#lastUsed); // its answer may have grown the row past the list's edge
      this.#lastUsed = null;
    }
    this.#drawn = true;
    this.#showTrouble();
    this.#keys.catchUp();
  }

  #reveal(element, hadFocus) {
    if (this.#revealed.has(element)) return;
    this.#revealed.add(element);
    if (element.dataset.reveal === "list") {
      showRowOf(element);
    } else if (element.dataset.reveal === "action") {
      showDifference(element);
    } else if (this.#drawn && hadFocus) {
      element.scrollIntoView({ block: "nearest" });
      if (element.dataset.reveal === "form") element.querySelector("[name]").focus({ preventScroll: true });
    }
  }

  #onClick(event) {
    const button = event.target.closest("button");
    // The second click of a double one lands on whatever the first has put there.
    if (!button || (event.detail > 1 && !("repeats" in button.dataset))) return;
    if (button.dataset.adds) {
      const field = button.closest("[data-form]").querySelector(`[name="${button.dataset.to}"]`);
      const { length } = field.value;
      insertText(field, (/[^\n]$/.test(field.value) ? "\n" : "") + button.dataset.adds, length, length);
    } else if (button.dataset.do === "next_hit") {
      this.#reading.nextHit();
    } else if (button.dataset.do === "next_action") {
      this.#reading.nextAction();
    } else if (button.dataset.do) {
      if (button.dataset.do === "stop") this.#link.stopRun(JSON.parse(button.dataset.with).run);
      if (event.detail && "moves" in button.dataset) this.#keys.goHome();
      this.#send(button);
    }
  }

  #onInput(field) {
    this.#forms.changed(field);
    clearTimeout(this.#typing);
    if (field.dataset.do) return;
    if (takesText(field)) this.#typing = setTimeout(() => this.#sendTyping(field), TYPING_MS);
    else this.#sendTyping(field);
  }

  #onChange(field) {
    if (field.type === "file") this.#upload(field);
    else if (field.dataset.do)
      this.#send(field, { to: field.type === "checkbox" ? field.checked : field.value });
    else if (field === document.activeElement) this.#sendTyping(field);
  }

  #sendTyping(field) {
    if (!this.#forms.hasUnsent) return;
    this.#lastUsed = field;
    this.#link.send({ forms: this.#forms.take(), place: placeOf(field) });
  }

  #send(control, more = {}, buffers = []) {
    clearTimeout(this.#typing);
    this.#lastUsed = control;
    control.setAttribute("aria-busy", "true");
    const event = {
      do: control.dataset.do,
      with: { ...JSON.parse(control.dataset.with ?? "{}"), ...more },
      forms: this.#forms.take(control),
      place: placeOf(control),
    };
    this.#link.send(event, control, buffers);
  }

  async #upload(field) {
    for (const file of [...field.files]) {
      for (let start = 0; start === 0 || start < file.size; start += UPLOAD_BYTES) {
        const piece = await file.slice(start, start + UPLOAD_BYTES).arrayBuffer();
        this.#send(field, { name: file.name, start, size: file.size }, [piece]);
      }
    }
    field.value = "";
  }

  #showTrouble() {
    let trouble = this.#link.trouble();
    if (this.#keys.areIgnored && trouble !== "ended" && trouble !== "cut") trouble = "ignored";
    const stop = this.#page.querySelector("[data-do=stop]");
    const text = (trouble !== "busy" || stop) && TROUBLES[trouble];
    this.#root.dataset.trouble = text ? trouble : "";
    if (this.#status.textContent !== (text || "")) this.#status.textContent = text || "";
    if (!text) return;
    // Just under the control in use, or else at the top of what is on screen.
    const near = (trouble === "busy" ? stop : this.#lastUsed)?.getBoundingClientRect();
    const box = this.#root.getBoundingClientRect();
    const top = near?.height && near.top > 0 ? near.bottom + 8 : Math.max(box.top + 8, 120);
    this.#status.style.top = `${Math.max(8, Math.min(top - box.top, box.height - 48))}px`;
  }
}

/** The recorded side goes to the same tool as the replay's. */
function showDifference(side) {
  const tool = side.closest(".pn-sides").querySelector(".pn-differs")?.dataset.tool ?? "";
  const sameTool = `[data-tool="${CSS.escape(tool)}"]`;
  const selectors = [".pn-differs", sameTool, ".pn-action:not(.pn-failed)", ".pn-failed"];
  const found = selectors.map((selector) => side.querySelector(selector)).find(Boolean);
  if (!found) return;
  const parts = [found, found.querySelector(".pn-wrong") ?? found.firstElementChild, side];
  const [call, argument, box] = parts.map((part) => part.getBoundingClientRect());
  if (call.bottom <= box.bottom) return;
  const fitsUnderItsName = argument.bottom - call.top < box.height - 16;
  side.scrollTop = (fitsUnderItsName ? call.top : argument.top) - box.top - 8;
}

function showRowOf(element) {
  const list = element?.closest(".pn-list");
  if (!list) return;
  const [row, box] = [element.closest(".pn-row"), list].map((part) => part.getBoundingClientRect());
  list.scrollTop += Math.min(row.top - box.top, Math.max(0, row.bottom - box.bottom));
}

function placeOf(control) {
  return control.closest("[data-place]")?.dataset.place;
}

export default {
  render({ model, el }) {
    const view = new View(model, el);
    return () => view.close();
  },
};
