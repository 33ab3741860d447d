// The reader's choices live in the address, so that a view can be shared, reloaded and gone back to.

const all = () => new URLSearchParams(location.hash.slice(1));

export function choices(names) {
  const chosen = all();
  return new URLSearchParams(names.flatMap((name) => chosen.getAll(name).map((value) => [name, value])));
}

// `values` has a list for each name that changes. With `replace` it makes no entry in the history.
export function choose(values, replace = false) {
  const chosen = all();
  for (const [name, list] of Object.entries(values)) {
    chosen.delete(name);
    for (const value of list) chosen.append(name, value);
  }
  if (replace) location.replace(`#${chosen}`);
  else location.hash = chosen.toString();
}
