// What one host exposes, as `ripstop exposed` gives it.
import { choices } from "./address.js";
import { answerTo, cancel } from "./api.js";
import { html, quiet, show } from "./dom.js";

// Sockets come and go with no change of revision, so this is asked for again and again.
const REFRESH_MS = 5000;

let shownHost = null;
let nextRefresh;

export function showExposure() {
  const host = choices(["host"]).get("host");
  if (host === shownHost) return;
  shownHost = host;
  cancel("exposed");
  clearTimeout(nextRefresh);
  show("exposure", host, () => host && quiet(`Judging every port of ${host}…`));
  if (host) refresh(host);
}

async function refresh(host) {
  if (!document.hidden) {
    const answer = await answerTo("exposed", { host });
    show("exposure", [host, answer], () => [html("h3", {}, "Exposed on ", html("code", {}, host)), ...told(answer)]);
  }
  nextRefresh = setTimeout(refresh, REFRESH_MS, host);
}

function told({ error, problem, rows = [] }) {
  const trouble = error || problem;
  return [
    trouble && html("p", { class: "error" }, trouble),
    !trouble && !rows.length && quiet("Nothing listens, and no port is published."),
    ...rows.map(([, port, address, owner, who, reason]) =>
      html(
        "div",
        { class: "item exposure" },
        port && html("span", {}, html("code", {}, `${port} on ${address}`), " ", html("small", {}, owner)),
        html("span", { class: who === "everyone" && "off" }, `Reachable by: ${who}`),
        html("small", {}, reason),
      ),
    ),
  ];
}
