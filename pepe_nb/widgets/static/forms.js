// What has been typed. A field belongs to the nearest element with a data-form.

export class Forms {
  #link;
  #unsent = new Set();
  #sentIn = new WeakMap(); // by field, the number of the event that carries its latest change

  constructor(link) {
    this.#link = link;
  }

  get hasUnsent() {
    return this.#unsent.size > 0;
  }

  changed(field) {
    this.#sentIn.set(field, this.#link.next);
    if (field.name) this.#unsent.add(field);
  }

  isAhead = (field) => (this.#sentIn.get(field) ?? 0) > this.#link.done;

  /** Every change since the last event, and all of the form around the control that was used. */
  take(control) {
    const around = control?.closest("[data-form]")?.querySelectorAll("[name]") ?? [];
    const forms = {};
    for (const field of [...this.#unsent, ...around]) {
      const form = field.closest("[data-form]");
      if (!form) continue; // it has been taken off the page
      forms[form.dataset.form] ??= {};
      forms[form.dataset.form][field.name] = presentValue(form, field);
    }
    this.#unsent.clear();
    return forms;
  }
}

export function takesText(element) {
  return element.matches("textarea, input:is([type=text], [type=search], [type=number], [type=password])");
}

export function insertText(field, text, start = field.selectionStart, end = field.selectionEnd) {
  field.setRangeText(text, start, end, "end");
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

// Checkboxes that have values and share a name make a list.
function presentValue(form, field) {
  if (field.type !== "checkbox") return field.value;
  if (!field.hasAttribute("value")) return field.checked;
  return [...form.querySelectorAll(`[name="${field.name}"]:checked`)].map((box) => box.value);
}
