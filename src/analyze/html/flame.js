// The flame graph and the tree.
const ROW_HEIGHT = 22;
const MOST_ROWS = 1500;
const NARROWEST_FRAME = 0.0005;
const OPEN_FROM_SHARE = 0.1;

let nodes, root, zoomed;

function load(view) {
  root = { name: "all", note: "", kind: "mixed", depth: 0, ns: 0, kernels: 0, calls: 0, children: [] };
  nodes = [root];
  const open = [root];
  for (const [depth, kind, name, note, [ns, kernels, calls, backward], counters] of data.trees[view]) {
    const parent = open[depth];
    const node = { name: data.texts[name], note: data.texts[note], kind, depth: depth + 1, ns, kernels, calls, backward, counters, parent, children: [] };
    parent.children.push(node);
    nodes.push(node);
    open[depth + 1] = node;
  }
  for (const child of root.children) {
    root.ns += child.ns;
    root.kernels += child.kernels;
  }
  for (const node of nodes) node.children.sort((a, b) => b.ns - a.ns);
  zoomed = root;
  search();
}

const share = (ns) => (root.ns ? ((100 * ns) / root.ns).toFixed(2) + "%" : "N/A");

function search() {
  const query = byId("search").value.trim().toLowerCase();
  let found = 0;
  let ns = 0;
  for (const node of nodes) {
    node.matches = query !== "" && node !== root && (node.name + "\n" + node.note).toLowerCase().includes(query);
    node.inMatch = node.matches || Boolean(node.parent?.inMatch);
    node.leadsToMatch = false;
    if (node.matches) found += 1;
    if (node.matches && !node.parent.inMatch) ns += node.ns;
  }
  for (const node of nodes.slice(1).reverse()) node.parent.leadsToMatch ||= node.matches || node.leadsToMatch;
  for (const node of nodes) {
    node.isListed = query === "" || node.inMatch || node.leadsToMatch;
    node.isOpen = query === "" ? node.ns >= root.ns * OPEN_FROM_SHARE : node.leadsToMatch;
  }
  byId("found").textContent = query && `${found} ${found === 1 ? "match" : "matches"}, ${duration(ns)} (${share(ns)})`;
  drawFlame();
  drawTree();
}

function drawFlame() {
  const flame = byId("flame");
  flame.replaceChildren();
  let deepest = 0;
  const buttons = new Map();
  const frame = (node, left, width, extra) => {
    const button = add(flame, "button", width > 0.02 ? node.name : "", `${node.matches ? "match" : node.kind} ${extra}`);
    button.title = `${node.name}\n${duration(node.ns)} (${share(node.ns)}), ${node.kernels} kernels\n${node.note}`.trim();
    Object.assign(button.style, { left: 100 * left + "%", width: 100 * width + "%", top: node.depth * ROW_HEIGHT + "px" });
    button.onclick = () => {
      zoomed = node;
      drawFlame();
      flame.querySelector("[tabindex='0']").focus({ preventScroll: true });
    };
    // The graph is one stop for the Tab key, and the arrow keys move inside it.
    button.tabIndex = node === zoomed ? 0 : -1;
    button.ariaLabel = node.name;
    button.onkeydown = (event) => {
      const siblings = node.parent?.children ?? [];
      const at = siblings.indexOf(node);
      const near = { ArrowUp: node.parent, ArrowDown: node.children.find((child) => buttons.has(child)), ArrowLeft: siblings[at - 1], ArrowRight: siblings[at + 1] };
      if (event.key in near) event.preventDefault();
      buttons.get(near[event.key])?.focus();
    };
    buttons.set(node, button);
    deepest = Math.max(deepest, node.depth);
  };
  for (let outer = zoomed.parent; outer; outer = outer.parent) frame(outer, 0, 1, "outer");
  for (const pending = [[zoomed, 0, 1]]; pending.length; ) {
    const [node, left, width] = pending.pop();
    frame(node, left, width, "");
    let next = left;
    for (const child of node.children) {
      const part = child.ns / zoomed.ns;
      if (part >= NARROWEST_FRAME) pending.push([child, next, part]);
      next += part;
    }
  }
  flame.style.height = (deepest + 1) * ROW_HEIGHT + "px";
}

function drawTree(focused) {
  const body = byId("tree").tBodies[0];
  body.replaceChildren();
  const listed = (node) => node.children.filter((child) => child.isListed).reverse();
  const pending = listed(root);
  for (let rows = 0; pending.length && rows < MOST_ROWS; rows += 1) {
    const node = pending.pop();
    const row = add(body, "tr", "", node.kind + (node.matches ? " match" : ""));
    const cells = [duration(node.ns), share(node.ns), node.backward ? duration(node.backward) : "", node.kernels || "", node.calls || ""];
    for (const text of [...cells, ...node.counters]) add(row, "td", text ?? "");
    const cell = add(row, "td", "");
    cell.style.paddingLeft = (node.depth - 1) * 14 + "px";
    const toggle = add(cell, "button", node.isOpen ? "\u25be" : "\u25b8");
    toggle.disabled = node.children.length === 0;
    toggle.ariaLabel = node.name;
    toggle.ariaExpanded = String(node.isOpen);
    toggle.onclick = () => {
      node.isOpen = !node.isOpen;
      drawTree(node);
    };
    if (node === focused) toggle.focus();
    add(cell, "span", node.name, "name").title = node.note;
    if (node.kind !== "kernel") add(cell, "span", node.note, "note");
    if (node.isOpen) for (const child of listed(node)) pending.push(child);
  }
  byId("more").textContent = pending.length ? `Only ${MOST_ROWS} rows are shown. Close a branch, or search.` : "";
}

byId("view").onchange = () => load(byId("view").value);
byId("search").oninput = search;
load(byId("view").value);
