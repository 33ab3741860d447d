// Joins the parts: the address drives the map and the question, and a poll brings news.
import { choices, choose } from "./address.js";
import { ask, isPending, saved } from "./api.js";
import { closeDetails, leaveEdge, refreshEdge, showCloseButton, showEdge, showFlow } from "./details.js";
import { byId, count } from "./dom.js";
import { showExposure } from "./exposure.js";
import { showProblems, showStatus } from "./lists.js";
import { TrafficMap } from "./map.js";
import { pick, showAnswer } from "./question.js";

const POLL_MS = 1500;
const FIRST_POLLS_MS = 200;
const PATIENCE_MS = 4000;
const TYPING_MS = 200;

const view = () => choices(saved ? [] : ["focus", "open", "close", "hide", "more"]);
const kinds = [...byId("legend").querySelectorAll("input")];
let edition = "";
let withoutEdges = "";
let drawnFor = view();
let askedFor = null;
let nextPoll;
let typing;
// One search makes one entry in the history, however many letters it has.
let searchEntry = null;

function focusOn(text, replace = false) {
  byId("scroller").scrollTo(0, 0);
  choose({ focus: text ? [text] : [], open: [], close: [], more: [] }, replace);
}

function toggle(group, open) {
  const others = (name) => view().getAll(name).filter((each) => each !== group);
  const groups = { open: others("open"), close: others("close") };
  groups[open ? "open" : "close"].push(group);
  choose(groups);
}

function deselect() {
  map.select(null);
  leaveEdge();
}

const map = new TrafficMap({
  select(edge) {
    map.select(edge);
    showEdge(edge, drawnFor);
  },
  ...(!saved && {
    focus: focusOn,
    toggle,
    more: (group) => choose({ more: [...view().getAll("more"), group] }),
    pick(name, end) {
      deselect();
      pick(name, end);
    },
  }),
});

function hint({ senders, receivers, edges, left_out }) {
  if (left_out) return `${count(left_out, "more edge")} not drawn, from the rows marked +. Click a name to see all of its own.`;
  if (edges.length) return saved ? "Click an edge for its explanation." : "Click an edge for its explanation, or a name to focus on it.";
  if (view().has("focus") && !senders.length && !receivers.length) return "Nothing matches.";
  if (view().size) return "No traffic in this view.";
  return withoutEdges;
}

function emptyHint({ is_change, differs }) {
  if (!is_change) return "No traffic.";
  return differs ? "There are changes, but none that the map can draw." : "No connection opens or closes.";
}

async function redraw() {
  const chosen = view();
  askedFor = chosen.toString();
  byId("map").ariaBusy = "true";
  try {
    const drawing = await ask("map", chosen);
    drawnFor = chosen;
    map.draw(drawing);
    byId("hint").textContent = hint(drawing);
    byId("map").ariaBusy = "false";
  } catch (error) {
    byId("hint").textContent = error.message;
    edition = "unknown";
  }
}

function showChoices() {
  const chosen = view();
  if (!typing) byId("focus").value = chosen.get("focus") ?? "";
  byId("reset").hidden = !chosen.has("focus");
  for (const box of kinds) box.checked = !chosen.getAll("hide").includes(box.value);
  showCloseButton();
  showExposure();
}

async function poll() {
  clearTimeout(nextPoll);
  if (document.hidden) return;
  try {
    const status = await ask("status", {}, PATIENCE_MS);
    showProblems(status.problems ?? []);
    showStatus(status, (flow) => {
      map.select(null);
      showFlow(flow);
    });
    // A busy flow log brings news at every poll. Asking anew would cancel each slow answer in turn.
    const isWaiting = edition !== "unknown" && ["map", "edge", "explain"].some(isPending);
    if (status.edition && status.edition !== edition && !isWaiting) {
      edition = status.edition;
      withoutEdges = emptyHint(status);
      redraw();
      refreshEdge();
      showAnswer();
    }
  } catch (error) {
    showProblems([`No answer from Ripstop, so this page may be out of date: ${error.message}`]);
    edition = "unknown";
  }
  if (!saved) nextPoll = setTimeout(poll, edition ? POLL_MS : FIRST_POLLS_MS);
}

function close() {
  map.select(null);
  closeDetails();
}

function search() {
  typing = null;
  focusOn(byId("focus").value, searchEntry === location.hash);
  searchEntry = location.hash;
}

addEventListener("hashchange", () => {
  showChoices();
  if (!edition) return;
  if (askedFor !== view().toString()) redraw();
  showAnswer();
});
document.addEventListener("visibilitychange", poll);
addEventListener("keydown", ({ key, target }) => key === "Escape" && target.type !== "search" && close());
byId("close").addEventListener("click", close);
byId("question").addEventListener("input", ({ target }) => target.list && deselect());
byId("reset").addEventListener("click", () => {
  byId("focus").focus();
  focusOn("");
});
byId("focus").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_MS);
});
byId("focus").addEventListener("focus", () => (searchEntry = null));
byId("legend").addEventListener("change", () => {
  choose({ hide: kinds.filter((box) => !box.checked).map((box) => box.value) });
});
document.body.classList.toggle("is-saved", Boolean(saved));
showChoices();
poll();
