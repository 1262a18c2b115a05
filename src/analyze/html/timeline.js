// One step on a canvas: a lane for the phases, each thread, each GPU stream, and the gaps.
const LANE_TITLE = 19;
const LANE_ROW = 17;
const AXIS = 20;
const SHORTEST_VIEW_NS = 200;
// How far from a click, in pixels, a thin item may be.
const REACH = 4;

// The index of the first item that ends after `ns`. A row's items are in order, and do not overlap.
function firstAfter(items, ns) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (items[middle].end > ns) high = middle;
    else low = middle + 1;
  }
  return low;
}

function nearest(items, ns) {
  const index = firstAfter(items, ns);
  const [before, after] = [items[index - 1], items[index]];
  return before && (!after || ns - before.end < after.start - ns) ? before : after;
}

// Gives a step's rows their places on the canvas, and its items their fields.
function layOut(step) {
  let y = AXIS;
  const rows = [];
  const lanes = step.lanes.map(({ name, holds, rows: packed }) => {
    const lane = { name, holds, y, rows: [] };
    y += LANE_TITLE;
    for (const items of packed) {
      const row = { y, lane, index: rows.length };
      row.items = items.map(([start, ns, kind, name, facts, launch, count = 1, filled = 100], index) => {
        return { start, ns, end: start + ns, kind: data.texts[kind], name: data.texts[name], facts, launch, count, filled: filled / 100, row, index };
      });
      lane.rows.push(row);
      rows.push(row);
      y += LANE_ROW;
    }
    y += 4;
    return lane;
  });
  const gaps = lanes.filter((lane) => lane.holds === "gaps").flatMap((lane) => lane.rows.flatMap((row) => row.items));
  return { ...step, lanes, rows, height: y, gaps: gaps.filter((gap) => gap.count === 1).sort((a, b) => b.ns - a.ns) };
}

class Timeline {
  constructor(steps) {
    this.steps = steps.map(layOut);
    this.canvas = byId("lanes");
    this.steps.forEach((step) => add(byId("which"), "option", step.name));
    byId("which").onchange = () => this.open(this.steps[byId("which").selectedIndex]);
    byId("zoom-in").onclick = () => this.zoom(0.5);
    byId("zoom-out").onclick = () => this.zoom(2);
    byId("zoom-all").onclick = () => this.view(0, this.step.ns);
    byId("next-gap").onclick = () => this.nextGap();
    this.listenToPointer();
    this.canvas.onkeydown = (event) => this.press(event);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.restyle();
    this.colours = new Map();
    this.open(this.steps[0]);
    new ResizeObserver(() => this.width === this.canvas.clientWidth || this.draw()).observe(byId("lanes-window"));
  }

  open(step) {
    this.step = step;
    byId("which").selectedIndex = this.steps.indexOf(step);
    byId("timeline-note").textContent = step.note;
    byId("next-gap").hidden = step.gaps.length === 0;
    [this.from, this.span] = [0, step.ns];
    this.select(step.gaps[0]);
  }

  x(ns) {
    return ((ns - this.from) / this.span) * this.width;
  }

  timeAt(x) {
    return this.from + (x / this.width) * this.span;
  }

  view(from, span) {
    this.span = Math.min(Math.max(span, SHORTEST_VIEW_NS), this.step.ns);
    this.from = clamp(from, 0, this.step.ns - this.span);
    this.draw();
  }

  // The moment `at` stays where it is. By default that is the selected item, if it is in view.
  zoom(factor, at) {
    const middle = this.selected && this.selected.start + this.selected.ns / 2;
    at ??= middle >= this.from && middle <= this.from + this.span ? middle : this.from + this.span / 2;
    const span = Math.max(this.span * factor, SHORTEST_VIEW_NS);
    this.view(at - ((at - this.from) * span) / this.span, span);
  }

  zoomTo(item, margin) {
    this.view(item.start - margin * item.ns, (1 + 2 * margin) * item.ns);
  }

  nextGap() {
    const { gaps } = this.step;
    const isUntouched = this.span === this.step.ns && this.selected === gaps[0];
    this.reveal(gaps[isUntouched ? 0 : (gaps.indexOf(this.selected) + 1) % gaps.length]);
  }

  // The longest gap that has a finding's cause, on its rank and at its line if there is one.
  longestGap({ cause, rank, location }) {
    const gaps = this.steps.filter((step) => rank === null || step.rank === rank).flatMap((step) => step.gaps);
    const isAtLine = (gap) => data.facts[gap.facts].some(([, text]) => data.texts[text] === location);
    // A straggler's own gap has the cause that delayed it.
    if (cause === "straggler") return gaps.find((gap) => gap.kind !== cause && isAtLine(gap));
    const caused = gaps.filter((gap) => gap.kind === cause);
    return caused.find(isAtLine) ?? caused[0];
  }

  reveal(item) {
    const step = this.steps.find((step) => step.rows.includes(item.row));
    if (step !== this.step) this.open(step);
    this.zoomTo(item, 2);
    this.select(item);
    byId("timeline").scrollIntoView({ block: "nearest" });
  }

  itemAt({ offsetX, offsetY }) {
    const row = this.step.rows.find((row) => offsetY >= row.y && offsetY < row.y + LANE_ROW);
    const ns = this.timeAt(offsetX);
    const near = (row, reach) => {
      const item = nearest(row.items, ns);
      return item && this.x(item.start) - reach <= offsetX && offsetX <= this.x(item.end) + reach ? item : undefined;
    };
    if (!row) return undefined;
    // The blank between two kernels, or two operators, is the gap itself.
    const gaps = this.step.lanes.find((lane) => lane.holds === "gaps")?.rows[0];
    return near(row, 1) ?? (gaps && row === row.lane.rows[0] ? near(gaps, 0) : undefined) ?? near(row, REACH);
  }

  listenToPointer() {
    const { canvas } = this;
    let drag;
    canvas.onpointerdown = (event) => (drag = { x: event.clientX, from: this.from, hasMoved: false });
    canvas.onpointermove = (event) => {
      if (event.buttons && drag && (drag.hasMoved || Math.abs(event.clientX - drag.x) > REACH)) {
        drag.hasMoved = true;
        this.view(drag.from - ((event.clientX - drag.x) / this.width) * this.span, this.span);
        return;
      }
      const item = this.itemAt(event);
      canvas.title = item ? `${item.name}\n${duration(item.ns)}` : "";
      canvas.style.cursor = item ? "pointer" : "";
    };
    canvas.onclick = (event) => drag?.hasMoved || this.select(this.itemAt(event));
    canvas.ondblclick = (event) => (this.selected ? this.zoomTo(this.selected, 0.1) : this.zoom(0.5, this.timeAt(event.offsetX)));
    // A plain turn of the wheel scrolls the page.
    canvas.onwheel = (event) => {
      if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(clamp(event.deltaY, -40, 40) / 100), this.timeAt(event.offsetX));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.view(this.timeAt(event.deltaX), this.span);
      else return;
      event.preventDefault();
    };
  }

  press(event) {
    const action = {
      ArrowLeft: () => this.move(-1, 0),
      ArrowRight: () => this.move(1, 0),
      ArrowUp: () => this.move(0, -1),
      ArrowDown: () => this.move(0, 1),
      Enter: () => this.selected && this.zoomTo(this.selected, 0.1),
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      w: () => this.zoom(0.7),
      "-": () => this.zoom(2),
      s: () => this.zoom(1 / 0.7),
      a: () => this.view(this.from - this.span / 8, this.span),
      d: () => this.view(this.from + this.span / 8, this.span),
      0: () => this.view(0, this.step.ns),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  // Selects a neighbour, and brings it into view.
  move(across, down) {
    const { selected, step } = this;
    let item = nearest(step.rows[0].items, this.from);
    if (selected && across) item = selected.row.items[selected.index + across];
    if (selected && down) item = nearest(step.rows[selected.row.index + down]?.items ?? [], selected.start + selected.ns / 2);
    if (!item) return;
    if (item.end < this.from || item.start > this.from + this.span) this.view(item.start - this.span / 2, this.span);
    const frame = byId("lanes-window");
    frame.scrollTop = clamp(frame.scrollTop, item.row.y + 2 * LANE_ROW - frame.clientHeight, item.row.y - LANE_TITLE - AXIS);
    this.select(item);
  }

  select(item) {
    this.selected = item;
    this.draw();
    const panel = byId("details");
    panel.replaceChildren();
    if (!item) return void add(panel, "p", "Click a kernel to see its owner, or a gap to see its cause.", "quiet");
    const title = add(panel, "h3", item.name, `dot ${item.kind}`);
    add(title, "span", `${duration(item.ns)}, ${percent(item.ns, this.step.ns)} of the timeline`, "quiet");
    const list = add(panel, "dl");
    const fact = (label, value) => {
      add(list, "dt", label);
      add(list, "dd", value);
    };
    if (item.count > 1) fact("Merged", `${count(item.count, "short item")} fill ${percent(item.filled, 1)} of this block. The longest is described here.`);
    for (const [label, ...values] of data.facts[item.facts]) fact(data.texts[label], values.map((text) => data.texts[text]).join(" \u203a "));
    if (item.row.lane.holds === "gaps") for (const [label, value] of this.around(item)) fact(label, value);
    if (item.launch && item.launch[1] <= item.start) fact("Launched", `at most ${duration(item.start - item.launch[1])} before it started`);
  }

  // What the host was in all through a gap, and the work that ended it.
  around(gap) {
    const rows = (holds) => this.step.rows.filter((row) => row.lane.holds === holds);
    const at = (holds, ns) => rows(holds).map((row) => row.items[firstAfter(row.items, ns)]).filter((item) => item?.count === 1);
    const [range] = at("ranges", gap.start).filter((it) => it.start <= gap.start && it.end >= gap.end).sort((a, b) => a.ns - b.ns);
    const next = at("work", gap.end).find((it) => it.start === gap.end);
    const told = (item) => {
      const facts = data.facts[item.facts].map((line) => line.map((text) => data.texts[text]));
      const wanted = facts.filter(([label]) => ["Operator", "Layer", "Line"].includes(label));
      return [item.name, ...wanted.map(([label, value]) => `${label.toLowerCase()} ${value}`)].join(", ");
    };
    return [["Host in", range], ["Ended by", next]].filter(([, item]) => item).map(([label, item]) => [label, told(item)]);
  }

  restyle() {
    this.colours.clear();
    this.draw();
  }

  // A canvas cannot read the style sheet's variables by itself.
  colour(variable, kind = "") {
    const key = variable + kind;
    if (!this.colours.has(key)) {
      const probe = add(add(document.body, "i", "", "gap"), "i", "", kind);
      probe.style.color = `var(--${variable})`;
      this.colours.set(key, getComputedStyle(probe).color);
      probe.parentNode.remove();
    }
    return this.colours.get(key);
  }

  draw() {
    const { canvas, step } = this;
    canvas.style.height = step.height + "px";
    this.width = canvas.clientWidth;
    [canvas.width, canvas.height] = [this.width * devicePixelRatio, step.height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    this.drawAxis(pen);
    if (this.selected?.row.lane.holds === "gaps") {
      pen.fillStyle = this.colour("fill", this.selected.kind);
      pen.globalAlpha = 0.16;
      pen.fillRect(...this.box(this.selected).with(1, AXIS).with(3, step.height));
      pen.globalAlpha = 1;
    }
    pen.font = "600 11px system-ui, sans-serif";
    pen.fillStyle = this.colour("quiet");
    for (const lane of step.lanes) pen.fillText(lane.name, 0, lane.y + LANE_TITLE / 2 + 1);
    pen.font = "11px system-ui, sans-serif";
    for (const row of step.rows) this.drawRow(pen, row);
    if (this.selected) this.drawSelection(pen, this.selected);
    Object.assign(byId("extent").firstChild.style, { left: (100 * this.from) / step.ns + "%", width: (100 * this.span) / step.ns + "%" });
  }

  drawAxis(pen) {
    const least = (this.span * 110) / this.width;
    const power = 10 ** Math.floor(Math.log10(least));
    const tick = power * [1, 2, 5, 10].find((factor) => power * factor >= least);
    const [unit, size] = [["s", 1e9], ["ms", 1e6], ["us", 1e3]].find(([, size]) => this.step.ns >= 2 * size) ?? ["ns", 1];
    const digits = Math.max(0, Math.ceil(Math.log10(size / tick) - 1e-9));
    pen.font = "11px system-ui, sans-serif";
    for (let ns = Math.ceil(this.from / tick) * tick; ns < this.from + this.span; ns += tick) {
      pen.fillStyle = this.colour("line");
      pen.fillRect(Math.round(this.x(ns)), 2, 1, this.step.height);
      pen.fillStyle = this.colour("quiet");
      const label = `${(ns / size).toFixed(digits)} ${unit}`;
      if (this.x(ns) + 4 + pen.measureText(label).width < this.width) pen.fillText(label, this.x(ns) + 4, AXIS / 2);
    }
  }

  box(item) {
    const left = Math.max(this.x(item.start), -2);
    return [left, item.row.y, Math.min(this.x(item.end), this.width + 2) - left, LANE_ROW - 1];
  }

  // Items under a pixel wide share that pixel, whose shade tells how much of it they fill.
  drawRow(pen, { items, y }) {
    const isInView = (index) => items[index]?.start < this.from + this.span;
    const pixel = this.span / this.width;
    const paint = ({ kind }, shade, ...box) => {
      Object.assign(pen, { fillStyle: this.colour("fill", kind), globalAlpha: shade });
      pen.fillRect(...box);
      pen.globalAlpha = 1;
    };
    for (let index = firstAfter(items, this.from); isInView(index); ) {
      let item = items[index];
      if (item.ns >= pixel) {
        const [left, top, width, height] = this.box(item);
        paint(item, item.count > 1 ? 0.15 + 0.5 * item.filled : 1, left, top, width > 4 ? width - 1 : width, height);
        if (width >= 28) this.drawName(pen, item, Math.max(left, 0), width);
        index += 1;
        continue;
      }
      const column = Math.floor(this.x(item.start));
      let filled = 0;
      for (; isInView(index) && items[index].ns < pixel && Math.floor(this.x(items[index].start)) === column; index += 1) {
        filled += (items[index].ns * items[index].filled) / pixel;
        if (items[index].ns > item.ns) item = items[index];
      }
      paint(item, Math.min(0.35 + filled, 1), column, y, 1, LANE_ROW - 1);
    }
  }

  drawName(pen, item, left, width) {
    const name = item.count > 1 ? `${item.count} merged` : item.name;
    const fits = Math.floor((name.length * (width - 8)) / pen.measureText(name).width);
    pen.fillStyle = this.colour(item.count > 1 ? "ink" : "on-fill");
    pen.fillText(fits >= name.length ? name : name.slice(0, Math.max(fits - 2, 1)) + "\u2026", left + 4, item.row.y + LANE_ROW / 2, width - 6);
  }

  // Outlines the item. From a kernel, a line leads to the range that launched it.
  drawSelection(pen, item) {
    Object.assign(pen, { strokeStyle: this.colour("ink"), lineWidth: 1.5 });
    pen.strokeRect(...this.box(item));
    if (!item.launch) return;
    const [lane, ns] = item.launch;
    const around = this.step.lanes[lane].rows.map((row) => row.items[firstAfter(row.items, ns)]);
    const owner = around.findLast((range) => range?.start <= ns);
    if (!owner) return;
    pen.strokeRect(...this.box(owner));
    pen.moveTo(this.x(ns), owner.row.y + (owner.row.y < item.row.y ? LANE_ROW - 1 : 0));
    pen.lineTo(this.x(item.start), item.row.y + (owner.row.y < item.row.y ? 0 : LANE_ROW - 1));
    pen.stroke();
  }
}

const timeline = data.timelines.length ? reveal("timeline") && new Timeline(data.timelines) : null;
