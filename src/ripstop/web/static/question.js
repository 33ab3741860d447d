// The form that asks about one connection, and its answer.
import { choices, choose } from "./address.js";
import { answerTo, cancel, saved } from "./api.js";
import { byId, html, quiet, show } from "./dom.js";
import { pair } from "./lists.js";

const NEEDED = ["source", "destination", "traffic"];
const QUALIFIERS = ["source_port", "ip_version", "via", "interface"];
const FIELDS = [...NEEDED, ...QUALIFIERS];

const form = byId("question");
const field = (name) => form.elements[name];
// The qualifiers that the reader set. The others came with an edge, and hold only for that question.
const typed = new Set();
let inForm = "";
let logged = { question: "", text: "" };

const asked = () => choices(FIELDS);
export const isAsked = () => asked().size > 0;

export function put(question, note = "") {
  typed.clear();
  inForm = null;
  remember(question);
  logged = { question: asked().toString(), text: note };
  showAnswer();
}

function remember(question) {
  choose(Object.fromEntries(FIELDS.map((name) => [name, question[name] ? [question[name]] : []])));
}

export function pick(name, end) {
  field(name).value = end;
  dropQualifiers();
  submit();
  if (name === "destination") NEEDED.map(field).find((input) => !input.value)?.focus();
}

function submit() {
  remember(Object.fromEntries(FIELDS.map((name) => [name, field(name).value.trim()])));
}

function dropQualifiers() {
  for (const name of QUALIFIERS) if (!typed.has(name)) field(name).value = "";
}

export async function showAnswer() {
  const question = asked();
  if (inForm !== question.toString()) {
    inForm = question.toString();
    for (const name of FIELDS) field(name).value = question.get(name) ?? "";
    if (QUALIFIERS.some((name) => question.has(name))) byId("qualifiers").open = true;
    // An old verdict must not stand under a new question while the server works.
    show("explanation", null, () => []);
  }
  if (!NEEDED.every((name) => question.has(name))) return cancel("explain");
  const note = logged.question === inForm && logged.text;
  const { error, answers = [] } = await answerTo("explain", question);
  const titles = answers.length > 1 ? ["Before", "After"] : [""];
  show("explanation", [inForm, note, error, answers], () => [
    error && html("p", { class: "error" }, error),
    note && quiet(note),
    ...answers.map((answer, side) => told(question, answer, titles[side])).reverse().flat(),
  ]);
}

function told(question, { allowed, error, sections = [], notes = [], command }, title) {
  const word = allowed ? "allowed" : "denied";
  const traffic = [
    question.get("traffic"),
    question.has("source_port") && `from port ${question.get("source_port")}`,
    question.has("ip_version") && `over IPv${question.get("ip_version")}`,
    question.has("via") && `via ${question.get("via")}`,
    question.has("interface") && `on ${question.get("interface")}`,
  ];
  const ends = pair(question.get("source"), question.get("destination"));
  const badge = html("span", { class: `verdict ${word}` }, word);
  return [
    title && html("h3", {}, title),
    error ? quiet(error) : html("div", { class: "asked" }, badge, ends, html("code", {}, traffic.filter(Boolean).join(" "))),
    ...sections.map(section),
    ...notes.map((note) => quiet(`Note: ${note}`)),
    command && html("p", { class: "quiet" }, html("code", { class: "command" }, command)),
  ];
}

function section({ title, outcome, steps }) {
  const step = (text) => {
    const depth = Math.min(3, (text.length - text.trimStart().length) >> 1);
    return html("li", { class: `depth-${depth}` }, text.trim());
  };
  const decision = steps.findIndex((text) => text.startsWith("=> "));
  const [tried, hints] = [steps.slice(0, decision), steps.slice(decision + 1)];
  return html(
    "div",
    { class: "check", "data-outcome": outcome },
    html("h4", {}, html("span", {}, title), outcome && html("b", {}, outcome)),
    steps.length && html("p", { class: "decides" }, steps[decision].slice(3)),
    hints.length && html("ul", {}, hints.map(step)),
    tried.length && html("details", {}, html("summary", {}, "Every step"), html("ul", {}, tried.map(step))),
  );
}

async function suggest({ target }) {
  const names = await answerTo("ends", { text: target.value });
  if (!names.error) show("ends", names, () => names.map((value) => html("option", { value })));
}

form.hidden = Boolean(saved);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  submit();
  showAnswer();
});
form.addEventListener("input", ({ target }) => (NEEDED.includes(target.name) ? dropQualifiers() : typed.add(target.name)));
for (const input of form.querySelectorAll("[list]")) {
  for (const event of ["focus", "input"]) input.addEventListener(event, suggest);
}
