// Draws the edges between the two columns.
//
// On a small map each edge ends in a level lane of its own beside its receiver, and its label lies
// in that lane. The curves end where the lanes begin, so no label can lie on another edge.
import { svg } from "./dom.js";

export const LANE = 15;
const LETTER = 6.7;
const MAX_LANES_SHARE = 0.68;
const MAX_LABEL = 30;
const MANY_EDGES = 200;

export const nameOf = (id) => id.slice(id.indexOf(":") + 1);

// `starts` and `ends` have the height of each row's middle. The result is in reading order.
export function drawEdges(edges, width, starts, ends, select) {
  const ordered = edges.toSorted((a, b) => starts.get(a.from) - starts.get(b.from) || ends.get(a.to) - ends.get(b.to));
  const letters = Math.max(0, ...edges.flatMap(({ labels }) => labels.map(({ text }) => text.length)));
  const lanes = letters && Math.min(Math.min(letters, MAX_LABEL) * LETTER + 14, width * MAX_LANES_SHARE);
  const totals = laneCounts(edges);
  const used = new Map();
  return ordered.map((edge, index) => {
    const lane = used.get(edge.to) ?? 0;
    used.set(edge.to, lane + edge.labels.length);
    const end = ends.get(edge.to) + (letters && (lane - (totals.get(edge.to) - 1) / 2) * LANE);
    const [start, bend] = [starts.get(edge.from), width - lanes];
    const d = `M0 ${start}C${bend / 2} ${start} ${bend / 2} ${end} ${bend} ${end}H${width}`;
    const labels = edge.labels.flatMap((label, line) => drawLabel(label, width - lanes / 2, end + line * LANE, lanes));
    // Among many edges Tab stops once for each sender, and the arrows reach the rest.
    const isStop = edges.length <= MANY_EDGES || ordered[index - 1]?.from !== edge.from;
    return { edge, node: drawEdge(edge, d, labels, isStop, select) };
  });
}

export function laneCounts(edges) {
  const totals = new Map();
  for (const { to, labels } of edges) totals.set(to, (totals.get(to) ?? 0) + labels.length);
  return totals;
}

export const density = (edges) => (edges.length > MANY_EDGES ? "dense" : edges[0]?.labels.length ? "" : "busy");

function drawLabel({ kind, text }, x, y, room) {
  const letters = Math.floor(room / LETTER);
  const fitted = text.length > letters ? `${text.slice(0, letters - 1)}…` : text;
  const width = fitted.length * LETTER + 4;
  return [
    svg("rect", { x: x - width / 2, y: y - 6, width, height: 12, rx: 3 }),
    svg("text", { class: `is-${kind}`, x, y }, fitted),
  ];
}

function drawEdge(edge, d, labels, isStop, select) {
  const title = `${nameOf(edge.from)} → ${nameOf(edge.to)}`;
  const kinds = edge.kinds.filter((kind) => kind !== "may" || !edge.kinds.includes("seen"));
  const keydown = (event) => {
    const node = event.currentTarget;
    const next = { ArrowDown: node.nextSibling, ArrowUp: node.previousSibling }[event.key];
    if (event.key === "Enter" || event.key === " ") select(edge);
    else if (next) next.focus();
    else return;
    event.preventDefault();
  };
  return svg(
    "g",
    {
      class: `edge is-${edge.kinds.at(-1)}`,
      role: "button",
      "aria-label": title,
      "data-key": `${edge.from}>${edge.to}`,
      tabindex: isStop ? 0 : -1,
      click: () => select(edge),
      keydown,
    },
    svg("title", {}, [title, ...edge.labels.map(({ text }) => text)].join("\n")),
    svg("path", { class: "reach", d }),
    kinds.map((kind) => svg("path", { class: kind, d })),
    labels,
  );
}
