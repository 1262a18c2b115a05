// What both pages draw with.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const sum = (numbers) => numbers.reduce((all, one) => all + one, 0);
const largest = (numbers) => numbers.reduce((most, one) => Math.max(most, one), 0);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const percent = (part, whole) => (whole ? ((100 * part) / whole).toFixed(part > 0 && part < whole / 100 ? 1 : 0) + "%" : "");

function duration(ns) {
  if (ns === 0) return "0";
  if (ns < 100) return Math.round(ns) + " ns";
  if (ns < 1e6) return (ns / 1e3).toFixed(1) + " us";
  return ns < 1e9 ? (ns / 1e6).toFixed(2) + " ms" : (ns / 1e9).toFixed(2) + " s";
}

// Names come from the program, so they are only ever set as text.
function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

// Unhides a section, and its link in the header.
function reveal(id) {
  document.querySelector(`nav a[href="#${id}"]`)?.removeAttribute("hidden");
  byId(id).hidden = false;
  return byId(id);
}

function tile(label, value, remark, className) {
  const box = add(byId("tiles"), "div", "", "tile");
  add(box, "div", label, "quiet");
  add(box, "strong", value, className);
  add(box, "div", remark, "quiet");
}

// Parts are [name, ns]. The name is also the class that gives the colour.
const described = (parts) => parts.filter(([, ns]) => ns > 0).map(([name, ns]) => `${name} ${duration(ns)}`).join(", ");

// One bar of parts, whose full width stands for `scale`.
function stack(parent, parts, scale) {
  const bar = add(parent, "div", "", "stack");
  const whole = sum(parts.map(([, ns]) => ns));
  Object.assign(bar, { role: "img", ariaLabel: described(parts) });
  for (const [name, ns] of parts.filter(([, ns]) => ns > 0)) {
    const part = add(bar, "div", "", name);
    add(part, "span", percent(ns, whole));
    part.title = `${name}: ${duration(ns)}`;
    part.style.width = (100 * ns) / scale + "%";
  }
  return bar;
}

function legend(parent, parts) {
  const line = add(parent, "div", "", "legend");
  for (const [name, ns] of parts.filter(([, ns]) => ns !== 0)) {
    const entry = add(line, "span", name, name);
    if (ns) add(entry, "b", duration(ns));
  }
}

// A heading that starts with "<" stands over text. Gives the table's body.
function table(parent, headings) {
  const element = add(add(parent, "div", "", "scroll"), "table", "", "figures");
  const row = add(add(element, "thead"), "tr");
  for (const heading of headings) add(row, "th", heading.replace(/^</, ""), heading.startsWith("<") ? "text" : "").scope = "col";
  return add(element, "tbody");
}

// The height of a chart of steps. A warm-up or a stall must not flatten all the others.
function ceiling(bars, median) {
  const steady = largest(bars.filter((bar) => !bar.warmup).map((bar) => bar.ns));
  return Math.min(largest(bars.map((bar) => bar.ns)), Math.max(steady, 1.5 * median), 4 * median) || 1;
}

// A column for each bar of steps, up to `top`. `choose` hears of clicks and of the arrow keys.
function stepChart(parent, bars, median, top, choose) {
  const plot = add(parent, "div", "", "plot");
  const columns = add(plot, "div", "", "columns");
  columns.style.setProperty("--gap", bars.length > 50 ? "0" : `min(3px, ${12 / bars.length}%)`);
  let chosen = -1;
  const pick = (index) => {
    columns.children[chosen]?.classList.remove("chosen");
    chosen = index;
    columns.children[chosen]?.classList.add("chosen");
    choose(bars[chosen]);
  };
  bars.forEach((bar, index) => {
    const column = add(columns, "div", "", `column ${bar.warmup ? "faint" : ""} ${bar.ns > top ? "cut" : ""}`);
    column.title = `${bar.name}: ${duration(bar.ns)}${bar.warmup ? " (warm-up)" : ""}\n${described(bar.phases)}`;
    for (const [name, ns] of bar.phases) add(column, "div", "", name).style.height = (100 * ns) / Math.max(top, bar.ns) + "%";
    column.onclick = () => pick(index === chosen ? -1 : index);
  });
  for (const ns of top > 1.15 * median ? [median, top] : [median]) {
    const rule = add(plot, "div", "", "rule");
    rule.style.bottom = (100 * ns) / top + "%";
    if (ns !== median) rule.style.borderColor = "transparent";
    add(rule, "span", duration(ns));
  }
  Object.assign(columns, { tabIndex: 0, role: "group", ariaLabel: "Step times. The arrow keys choose a step." });
  columns.onkeydown = (event) => {
    const last = bars.length - 1;
    const next = { ArrowLeft: Math.max(chosen - 1, 0), ArrowRight: Math.min(chosen + 1, last), Home: 0, End: last, Escape: -1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    pick(next);
  };
  const ends = add(parent, "div", "", "ends");
  ends.style.maxWidth = 75 * bars.length + "px";
  for (const bar of new Set([bars[0], bars.at(-1)])) add(ends, "span", bar.name);
}
