// The address holds what is on screen: #/graph?object=tidewell.public.t&tab=rows&focus=...

/**
 * @typedef {object} Route
 * @property {string} page
 * @property {string | null} object the SQL name of the object whose details are open
 * @property {string | null} kind its kind, since a stage or a pipe may share a table's name
 * @property {string | null} tab
 * @property {string | null} focus the id of the object whose lineage alone is shown
 */

/** @returns {Route} */
export function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const params = new URLSearchParams(query);
  return {
    page: path || "graph",
    object: params.get("object"),
    kind: params.get("kind"),
    tab: params.get("tab"),
    focus: params.get("focus"),
  };
}

/**
 * The address of the present route with some changes.
 * @param {Partial<Route>} changes
 */
export function href(changes) {
  const { page, ...rest } = { ...currentRoute(), ...changes };
  const params = new URLSearchParams();
  for (const [name, value] of Object.entries(rest)) if (value) params.set(name, value);
  return `#/${page}${params.size ? `?${params}` : ""}`;
}

/** @param {{sql_name: string, kind: string} | null} node null closes the details */
export function hrefOf(node) {
  return href({ object: node?.sql_name ?? null, kind: node?.kind ?? null, tab: null });
}

/** @param {import("./objects.js").Graph} graph */
export function selectedIn(graph) {
  const { object, kind } = currentRoute();
  return graph.nodes.find((node) => node.sql_name === object && (!kind || node.kind === kind));
}
