import { byId } from "./dom.js";

// A saved file has no server, and holds its answers.
export const saved = byId("saved") && JSON.parse(byId("saved").textContent);

const pending = new Map();

// A newer question on a route cancels the older one, which then never settles.
export async function ask(route, query = {}, patienceMs = 0) {
  const values = new URLSearchParams(query);
  if (saved) return savedAnswer([route, ...values.values()].join("\n"));
  cancel(route);
  const request = new AbortController();
  pending.set(route, request);
  const signal = AbortSignal.any([request.signal, ...(patienceMs ? [AbortSignal.timeout(patienceMs)] : [])]);
  // fetch refuses a relative address on a page that was opened as user:password@host.
  const url = new URL(`api/${route}?${values}`, location.origin + location.pathname);
  try {
    const response = await fetch(url, { signal });
    if (!response.ok) throw new Error(await response.text());
    return await response.json();
  } catch (error) {
    if (request.signal.aborted) return new Promise(() => {});
    throw error;
  } finally {
    if (pending.get(route) === request) pending.delete(route);
  }
}

export const answerTo = (route, query) => ask(route, query).catch((error) => ({ error: error.message }));

export const isPending = (route) => pending.has(route);

export const cancel = (route) => pending.get(route)?.abort();

function savedAnswer(key) {
  if (!Object.hasOwn(saved, key)) throw new Error("This file does not hold that answer. Ask ripstop explain.");
  return saved[key];
}
