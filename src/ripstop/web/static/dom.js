// Elements are only ever made here, and strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

export function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS(byId("edges").namespaceURI, tag), attributes, children);
}

const shown = new Map();

// Redraws only for new data, so that a refresh keeps the reader's selection.
export function show(id, data, draw) {
  const text = JSON.stringify(data);
  if (shown.get(id) === text) return;
  shown.set(id, text);
  replace(byId(id), [draw(data)].flat().filter(Boolean));
}

// The keyboard's focus moves to the new element with the same key, or else to the nearest part.
export function replace(parent, children) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  parent.replaceChildren(...children);
  if (!focused) return;
  const same = parent.querySelector(`[data-key="${CSS.escape(focused.dataset.key)}"]`);
  (same ?? parent.closest("[tabindex]"))?.focus({ preventScroll: true });
}

export function when(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

export const quiet = (text) => html("p", { class: "quiet" }, text);

export function count(number, one, many = `${one}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
}
