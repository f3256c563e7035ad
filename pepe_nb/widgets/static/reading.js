// The reader's pane: it opens at the chosen turn, or else at the first search hit.

export class Reading {
  #pane = null;
  #html = null;
  #turn = null;
  #hit = -1;

  draw(pane, html) {
    const isNew = pane !== this.#pane || html !== this.#html;
    const sameRow = pane === this.#pane && pane?.dataset.turn === this.#turn;
    [this.#pane, this.#html, this.#turn] = [pane, html, pane?.dataset.turn];
    if (!pane || (!isNew && sameRow)) return;
    const place = pane.scrollTop;
    if (isNew) pane.innerHTML = html;
    const turns = [...pane.querySelectorAll(".pn-turn")];
    const chosen = turns.find((turn) => turn.dataset.turn === this.#turn);
    for (const turn of turns) turn.classList.toggle("pn-chosen", turn === chosen && turns.length > 1);
    const hits = this.#hits();
    const first = hits.findIndex((hit) => (chosen ?? pane).contains(hit) && !hit.closest(".pn-setup"));
    this.#hit = first - 1;
    if (first >= 0) this.nextHit();
    else if (sameRow) pane.scrollTop = place;
    else if (chosen && chosen !== turns[0]) this.#scrollTo(chosen, 0);
    else pane.scrollTop = 0;
  }

  /** Keep to the same words through a change that may wrap them anew, as when a form opens beside them. */
  keepingPlace(change) {
    const pane = this.#pane;
    const box = pane?.getBoundingClientRect();
    const steps = [...(pane?.querySelectorAll(".pn-turn > *") ?? [])];
    const started = steps.filter((step) => step.getBoundingClientRect().top < box.bottom);
    const first = started.find((step) => step.getBoundingClientRect().top >= box.top) ?? started.at(-1);
    const margin = first && first.getBoundingClientRect().top - box.top;
    change();
    if (first && pane.getBoundingClientRect().width !== box.width) this.#scrollTo(first, margin);
  }

  nextHit() {
    const hits = this.#hits();
    this.#hit = Math.max(0, this.#hit + 1) % hits.length || 0;
    const hit = hits[this.#hit];
    if (!hit) return;
    for (const other of hits) other.classList.toggle("pn-here", other === hit);
    for (let fold = hit.closest("details"); fold; fold = fold.parentElement.closest("details")) {
      fold.open = true;
    }
    this.#scrollTo(hit, this.#pane.clientHeight / 3);
  }

  /** The next action or failed call, and after the last one the first. */
  nextAction() {
    const calls = [...this.#pane.querySelectorAll(".pn-turn :is(.pn-action, .pn-failed)")];
    const call = calls[(calls.findIndex((each) => each.matches(".pn-here")) + 1) % calls.length];
    for (const other of calls) other.classList.toggle("pn-here", other === call);
    if (call) this.#scrollTo(call, this.#pane.clientHeight / 4);
  }

  #hits() {
    return [...this.#pane.querySelectorAll("mark")].filter((hit) => !hit.closest(".pn-peek"));
  }

  // Not scrollIntoView, which would move the notebook too.
  #scrollTo(element, margin) {
    const pane = this.#pane;
    pane.scrollTop += element.getBoundingClientRect().top - pane.getBoundingClientRect().top - margin;
  }
}
