// Brings the page up to date in place, so that focus, scrolling, folds and typing survive a redraw.

const IDENTITY = ["data-id", "data-form", "data-place", "data-do", "name"];
const DRAWN_FIELDS = "input:not([type=file], [type=password]), textarea, select";

/** Make the children of `old` like those of `fresh`. `isAhead(field)` spares what Python has yet to see. */
export function morph(old, fresh, isAhead) {
  const waiting = new Map();
  for (const node of old.childNodes) {
    if (!waiting.has(identity(node))) waiting.set(identity(node), []);
    waiting.get(identity(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const match = waiting.get(identity(node))?.shift();
    if (match) update(match, node, isAhead);
    return match ?? node;
  });
  for (const node of [...waiting.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const node of wanted) {
    // Text gives way, since an element that is moved loses its focus and its scrolling.
    while (node instanceof Element && next instanceof Text) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

// A row's element is never reused for another row, so a press that spans a redraw can't change its meaning.
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return [node.nodeName, node.classList[0], ...IDENTITY.map((name) => node.getAttribute(name))].join("\n");
}

function update(old, fresh, isAhead) {
  if (!(old instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  const { value, checked } = isAhead(old) ? old : fresh;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || (name === "style" && old.matches("textarea"))) continue; // the person's own
    const text = fresh.getAttribute(name);
    if (text === null) old.removeAttribute(name);
    else if (old.getAttribute(name) !== text) old.setAttribute(name, text);
  }
  if (!old.hasAttribute("data-reading")) morph(old, fresh, isAhead);
  if (old.type === "checkbox") old.checked = checked;
  else if (old.matches(DRAWN_FIELDS) && old.value !== value) old.value = value;
}
