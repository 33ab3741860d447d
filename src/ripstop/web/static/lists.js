// The summary, the denies and the hosts.
import { choose } from "./address.js";
import { byId, count, html, quiet, show, when } from "./dom.js";

export function pair(source, destination) {
  const name = (text) => html("bdi", {}, text);
  return html("span", { class: "pair" }, name(source), html("span", { class: "arrow" }, " → "), name(destination));
}

export function flowItem(flow, explain) {
  return html(
    "button",
    {
      class: `item flow is-${flow.kind}`,
      "data-key": [flow.kind, flow.source, flow.destination, flow.traffic].join(" "),
      click: () => explain(flow),
    },
    pair(flow.source, flow.destination),
    html("code", {}, flow.traffic),
    html("small", {}, flow.reason),
    html("small", {}, `${flow.count.toLocaleString("en")}× · ${when(flow.last)}`),
  );
}

export function showProblems(problems) {
  show("problems", problems, (texts) => texts.map((text) => html("p", {}, text)));
}

export function showStatus(status, chooseFlow) {
  document.body.classList.toggle("is-change", Boolean(status.is_change));
  show("summary", summary(status), (parts) => parts.map((part) => html("span", {}, part)));
  show("notes", status.notes, (notes) => notes.map(quiet));
  byId("notes-panel").hidden = !status.notes.length;
  byId("note-count").textContent = `${count(status.notes.length, "note")} on what is shown`;
  show("undrawn", status.undrawn ?? [], (lines) => lines.join("\n").trimEnd());
  byId("undrawn-panel").hidden = !status.undrawn?.length;
  if (status.is_change) return;
  byId("deny-count").textContent = status.deny_count ? count(status.deny_count, "flow") : "";
  show("denies", status.denies, (denies) =>
    denies.length ? denies.map((flow) => flowItem(flow, chooseFlow)) : quiet(noDenies(status)),
  );
  const well = `${status.hosts_well} of ${status.host_count} healthy and current`;
  byId("host-count").textContent = status.host_count ? well : "";
  show("hosts", [status.hosts, status.revision, status.host_count], () => hostTable(status));
}

function summary({ source, revision, map_revision, is_behind, trial_ends_in, workloads, policies }) {
  const isNumber = Number.isFinite;
  return [
    source,
    isNumber(revision) && `revision ${revision}`,
    is_behind && (isNumber(map_revision) ? `the map is at revision ${map_revision}` : "the map is older than the files"),
    isNumber(trial_ends_in) && `undone in ${Math.round(trial_ends_in)} s unless confirmed`,
    isNumber(workloads) && count(workloads, "workload"),
    isNumber(policies) && count(policies, "policy", "policies"),
  ].filter(Boolean);
}

function noDenies({ has_flow_log }) {
  if (!has_flow_log) return "No flow log. Give one with --flows.";
  return "None in the flow log.";
}

function hostTable({ hosts, host_count, revision }) {
  if (!hosts.length) return quiet(revision === null ? "Only a live cluster reports its hosts." : "No host has joined yet.");
  const cell = (text, isOff) => html("td", { class: isOff && "off" }, text);
  const link = ({ name }) =>
    html("button", { class: "link", title: `What ${name} exposes`, "data-key": `host ${name}`, click: () => choose({ host: [name] }) }, name);
  const row = (host) =>
    html(
      "tr",
      {},
      html("td", {}, link(host), host.note && html("small", {}, host.note)),
      html("td", {}, html("span", { class: `state ${host.state}` }, host.state)),
      cell(String(host.revision), host.revision !== revision),
      cell(`${host.endpoints_up}/${host.endpoints} up`, host.endpoints_up !== host.endpoints),
    );
  const heads = ["Host", "Health", "Revision", "Endpoints"].map((text) => html("th", {}, text));
  return [
    html("table", {}, html("thead", {}, html("tr", {}, heads)), html("tbody", {}, hosts.map(row))),
    host_count > hosts.length && quiet(`and ${count(host_count - hosts.length, "more host")}`),
  ];
}
