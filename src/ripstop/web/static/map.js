// The map: two columns of rows, and what the reader can do with them.
import { byId, count, html, replace, show } from "./dom.js";
import { LANE, density, drawEdges, laneCounts, nameOf } from "./edges.js";

const [MIN_ROW, MAX_ROW, HEAD] = [21, 72, 46];
const TAIL = 6;

export class TrafficMap {
  #actions;
  #text = "";
  #edges = [];
  #drawn = [];
  #selected = null;

  // actions: select(edge); and with a server focus(text), toggle(group, open), more(group) and
  // pick(field, end).
  constructor(actions) {
    this.#actions = actions;
    new ResizeObserver(() => this.#drawEdges()).observe(byId("scroller"));
  }

  draw(map) {
    const text = JSON.stringify(map);
    if (text === this.#text) return;
    this.#text = text;
    this.#edges = map.edges;
    show("senders", map.senders, (cards) => cards.map((card) => this.#card(card, "from")));
    show("receivers", map.receivers, (cards) => cards.map((card) => this.#card(card, "to")));
    this.#drawEdges();
  }

  select(edge) {
    this.#selected = edge;
    for (const { edge: each, node } of this.#drawn) {
      node.classList.toggle("selected", each.from === edge?.from && each.to === edge?.to);
    }
  }

  #card({ group, open, rows }, side) {
    const total = rows.reduce((sum, row) => sum + row.count, 0);
    const toggle = html("button", {
      class: "toggle",
      "aria-expanded": String(open),
      "aria-label": `${open ? "Close" : "Open"} ${group}`,
      "data-key": `toggle ${side} ${group}`,
      click: () => this.#actions.toggle(group, !open),
    });
    const head = open ? { label: group } : rows[0];
    return html(
      "div",
      { class: "card" },
      html(
        "div",
        this.#rowAttributes(head, side, "row head"),
        group && this.#actions.toggle && toggle,
        group ? this.#name(group, group, `${group}/`, side) : this.#more(head, side),
        leftOut(head),
        html("span", { class: "count" }, String(total)),
      ),
      open ? rows.map((row) => this.#row(row, side)) : [],
    );
  }

  #row(row, side) {
    const name = nameOf(row.id);
    const text = row.id.startsWith("place:") ? this.#name(row.label, name, name, side) : this.#more(row, side);
    return html("div", this.#rowAttributes(row, side, "row"), text, leftOut(row), this.#picker(row, side));
  }

  // A long name loses its middle, as names often differ only at the end.
  #name(label, title, search, side) {
    const parts = [html("span", {}, label.slice(0, -TAIL)), html("span", {}, label.slice(-TAIL))];
    if (!this.#actions.focus) return html("span", { class: "name", title }, parts);
    const click = () => this.#actions.focus(search);
    return html("button", { class: "name", title, "aria-label": label, "data-key": `name ${side} ${search}`, click }, parts);
  }

  #more({ id, label }, side) {
    if (!this.#actions.more) return html("span", { class: "name rest" }, label);
    const click = () => this.#actions.more(nameOf(id));
    return html("button", { class: "name rest", "data-key": `more ${side} ${id}`, click }, label);
  }

  #picker({ end }, side) {
    if (!end || !this.#actions.pick) return null;
    const title = `Ask about traffic ${side} ${end}`;
    const click = () => this.#actions.pick(side === "from" ? "source" : "destination", end);
    return html("button", { class: "pick", title, "aria-label": title, "data-key": title, click }, "?");
  }

  #rowAttributes({ id, in_focus }, side, kind) {
    if (!id) return { class: kind };
    return {
      class: in_focus ? `${kind} focus` : kind,
      "data-id": id,
      pointerenter: () => this.#light((edge) => edge[side] === id),
      pointerleave: () => this.#light(null),
    };
  }

  #light(isLit) {
    const ends = { senders: new Set(), receivers: new Set() };
    for (const { edge, node } of this.#drawn) {
      if (node.classList.toggle("lit", Boolean(isLit?.(edge)))) {
        ends.senders.add(edge.from);
        ends.receivers.add(edge.to);
      }
    }
    for (const [column, ids] of Object.entries(ends)) {
      for (const row of rowsOf(column)) row.classList.toggle("lit", ids.has(row.dataset.id));
    }
    byId("edges").classList.toggle("lighting", Boolean(isLit));
  }

  #drawEdges() {
    fitRows(laneCounts(this.#edges));
    const { top, width } = byId("gap").getBoundingClientRect();
    const [starts, ends] = ["senders", "receivers"].map((column) => middles(column, top));
    this.#drawn = drawEdges(this.#edges, width, starts, ends, this.#actions.select);
    byId("edges").setAttribute("class", density(this.#edges));
    replace(byId("edges"), this.#drawn.map(({ node }) => node));
    this.select(this.#selected);
  }
}

function leftOut({ left_out }) {
  return left_out && html("span", { class: "left-out", title: `${count(left_out, "edge")} not drawn` }, `+${left_out}`);
}

const rowsOf = (column) => byId(column).querySelectorAll("[data-id]");

// A small map spreads out, and a large one closes up before it scrolls.
function fitRows(lanes) {
  const fitting = (column) => {
    const heads = byId(column).querySelectorAll(".head:not([data-id])").length;
    return (byId("scroller").clientHeight - heads * HEAD) / (rowsOf(column).length * 1.15);
  };
  const height = Math.min(MAX_ROW, fitting("senders"), fitting("receivers"));
  byId("map").style.setProperty("--row", `${Math.floor(Math.max(MIN_ROW, height))}px`);
  for (const row of rowsOf("receivers")) row.style.minHeight = `${(lanes.get(row.dataset.id) ?? 0) * LANE + 4}px`;
}

function middles(column, origin) {
  const found = new Map();
  for (const row of rowsOf(column)) {
    const { top, height } = row.getBoundingClientRect();
    found.set(row.dataset.id, top + height / 2 - origin);
  }
  return found;
}
