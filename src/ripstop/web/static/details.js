// The panel's part for an edge or a deny: its connections, each of which can be asked about.
import { answerTo, cancel, saved } from "./api.js";
import { byId, count, html, quiet, show, when } from "./dom.js";
import { nameOf } from "./edges.js";
import { flowItem, pair } from "./lists.js";
import { isAsked, put } from "./question.js";

const VERBS = { may: "May send", opens: "Opens", closes: "Closes" };
const OUTCOMES = { seen: "passed", deny: "denied", "would-deny": "would be denied" };

let edgeQuery = null;
let opener = null;

function setTitle(ends) {
  byId("details-title").replaceChildren(ends ?? (saved ? "Choose an edge" : "Ask about a connection"));
  showCloseButton();
}

export function showCloseButton() {
  byId("close").hidden = !edgeQuery && !isAsked();
}

function forgetEdge() {
  cancel("edge");
  edgeQuery = null;
  show("connections", null, () => []);
}

// The keyboard goes back to where it was when the panel took it.
export function closeDetails() {
  const hasFocus = byId("details").contains(document.activeElement);
  forgetEdge();
  put({});
  setTitle();
  if (hasFocus) (document.querySelector(`[data-key="${CSS.escape(opener)}"]`) ?? byId("details-title")).focus();
  opener = null;
}

// The reader has moved on to other ends, so the edge no longer belongs to the question.
export function leaveEdge() {
  forgetEdge();
  setTitle();
}

function open(source, destination) {
  opener = document.activeElement.dataset.key;
  setTitle(pair(source, destination));
  byId("details-title").focus();
}

export function showFlow(flow) {
  forgetEdge();
  explainFlow(flow);
  open(flow.source, flow.destination);
}

export async function showEdge(edge, view) {
  forgetEdge();
  edgeQuery = [...view, ["from", edge.from], ["to", edge.to]];
  open(nameOf(edge.from), nameOf(edge.to));
  const { flows, traffic } = await refreshEdge();
  if (flows?.length) explainFlow(flows[0]);
  else put(traffic?.[0]?.pairs[0].questions[0] ?? {});
}

export async function refreshEdge() {
  if (!edgeQuery) return {};
  const found = await answerTo("edge", edgeQuery);
  show("connections", found, connections);
  return found;
}

function connections({ error, flows, more_flows, traffic, more_traffic }) {
  if (error) return quiet(error);
  return [
    flows.length && html("h3", {}, "In the flow log"),
    ...flows.map((flow) => flowItem(flow, explainFlow)),
    more_flows && quiet(`and ${count(more_flows, "more flow")}`),
    ...traffic.flatMap(trafficItems),
    more_traffic && quiet(`and ${count(more_traffic, "more kind")} of traffic`),
  ];
}

function trafficItems({ kind, text, count: total, pairs }) {
  const chip = (question) =>
    html("button", { class: "chip", "data-key": JSON.stringify(question), click: () => put(question) }, question.traffic);
  return [
    html("h3", { class: `is-${kind}` }, `${VERBS[kind]} `, html("code", {}, text)),
    ...pairs.map(({ source, destination, questions }) =>
      html("div", { class: "item" }, pair(source, destination), html("div", { class: "chips" }, questions.map(chip))),
    ),
    total > pairs.length && quiet(`and ${count(total - pairs.length, "more pair")}`),
  ];
}

function explainFlow(flow) {
  put(flow, `Logged by ${flow.host}, ${when(flow.last)}: ${OUTCOMES[flow.kind]}; ${flow.reason}.`);
}

setTitle();
