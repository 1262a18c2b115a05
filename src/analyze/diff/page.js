// The steps of both traces, and a table of changes for each way of cutting up a step.
const FIRST_LINES = 8;
const SIDES = ["A", "B"];
// The sections whose lines add up to the step, and of those the ones with a colour for each line.
const PARTS = ["phases", "gpu", "layers", "operators"];
const SPLITS = ["phases", "gpu"];
const main = document.querySelector("main");
const signed = (ns) => ["\u2212", "", "+"][Math.sign(ns) + 1] + duration(Math.abs(ns));
const mood = (ns) => (ns > 0 ? "bad" : "good");

function relative([a, b]) {
  if (a === 0 || a === b) return "";
  return b >= 11 * a ? `\u00d7${Math.round(b / a)}` : `${b < a ? "\u2212" : "+"}${((100 * Math.abs(b - a)) / a).toFixed(1)}%`;
}

function drawTiles() {
  const { step, total, clock, names } = data;
  const [a, b] = step?.ns ?? total;
  SIDES.forEach((name, side) => {
    if (!step) return tile(`${name}: total ${clock} time`, duration(total[side]), names[side]);
    const { steps, middle } = step.sides[side];
    tile(`${name}: median of ${count(steps, "step")}`, duration(step.ns[side]), `middle half ${middle.map(duration).join(" to ")}`);
  });
  const colour = step?.is_significant ? mood(b - a) : "";
  tile("Change", signed(b - a), relative([a, b]), colour);
  if (!step) return;
  if (step.noise_ns === null) return tile("Noise", "not known", step.verdict);
  tile("Verdict", step.is_significant ? step.verdict.split(" ")[0] : "no clear change", `noise alone: up to ${duration(step.noise_ns)}`, colour);
}

function drawSteps({ ns, sides }) {
  const pair = add(main, "div", "", "pair");
  const top = largest(sides.map(({ bars }, side) => ceiling(bars, ns[side])));
  sides.forEach(({ bars }, side) => {
    const section = add(pair, "section");
    add(add(section, "h2", `Steps of ${SIDES[side]} `), "span", data.names[side]);
    stepChart(section, bars, ns[side], top, (bar) => (chosen.textContent = bar ? `${bar.name}: ${duration(bar.ns)}; ${described(bar.phases)}` : hint));
    const hint = "The dashed line is the median. Pale steps are warm-up, and do not count.";
    const chosen = Object.assign(add(section, "p", hint, "quiet"), { ariaLive: "polite" });
  });
}

// `scale` is the change that fills half of the picture.
function drawLine(parent, line, scale, hasGpu, colour) {
  const row = add(parent, "tr");
  const change = line.ns[1] - line.ns[0];
  const name = add(row, "td", "", "text");
  add(name, "span", line.name, colour ? `name dot ${colour}` : "name");
  if (line.note) add(name, "span", line.note.replaceAll("->", "\u2192"), "note");
  const picture = add(row, "td", "", "picture");
  if (scale) {
    const width = (50 * Math.abs(change)) / scale;
    const bar = add(add(picture, "div", "", "swing"), "div", "", line.status ? mood(change) : "unsure");
    Object.assign(bar.style, { width: width + "%", left: (change < 0 ? 50 - width : 50) + "%" });
  }
  add(row, "td", signed(change), line.status ? mood(change) : "").title = line.status || "may be noise";
  add(row, "td", ["appeared", "vanished"].includes(line.status) ? line.status : relative(line.ns), "quiet");
  for (const ns of line.ns) add(row, "td", duration(ns));
  if (hasGpu) add(row, "td", signed(line.gpu_delta));
}

const summed = (name, lines) => ({
  name,
  ns: [0, 1].map((side) => sum(lines.map((line) => line.ns[side]))),
  gpu_delta: sum(lines.map((line) => line.gpu_delta)),
});

function drawSection(parent, { id, title, lines }) {
  const section = Object.assign(add(parent, "section"), { id });
  const heading = add(section, "h2", title);
  add(document.querySelector("nav"), "a", id === "gpu" ? "GPU" : id[0].toUpperCase() + id.slice(1)).href = "#" + id;
  const isSplit = SPLITS.includes(id);
  const addsUp = data.step && PARTS.includes(id);
  if (data.step && !isSplit) add(heading, "span", "in one step. A grey bar may be noise.");
  for (const side of isSplit ? [0, 1] : []) {
    const row = add(section, "div", "", "side");
    add(row, "b", SIDES[side]);
    stack(row, lines.map((line) => [line.name, line.ns[side]]), largest(data.step.ns));
  }
  const hasGpu = lines.some((line) => line.gpu_delta !== 0);
  const body = table(section, ["<", "<", "change", "", ...SIDES, ...(hasGpu ? ["on the GPU"] : [])]);
  if (addsUp) drawLine(add(body.parentNode, "tfoot"), summed("the step", lines), 0, hasGpu);
  const fill = (most) => {
    const rest = lines.slice(most);
    const shown = [...lines.slice(0, most), ...(rest.length && id !== "ranks" ? [summed("(all others)", rest)] : [])];
    const scale = largest(shown.map((line) => Math.abs(line.ns[1] - line.ns[0])));
    body.replaceChildren();
    for (const line of shown) drawLine(body, line, scale, hasGpu, isSplit && line.name);
  };
  const isLong = lines.length > FIRST_LINES + 1;
  fill(isLong ? FIRST_LINES : lines.length);
  if (!isLong) return;
  const toggle = Object.assign(add(section, "button", "Show more", "control"), { ariaExpanded: "false" });
  toggle.onclick = () => {
    const isOpen = toggle.ariaExpanded === "false";
    Object.assign(toggle, { ariaExpanded: String(isOpen), textContent: isOpen ? "Show fewer" : "Show more" });
    fill(isOpen ? lines.length : FIRST_LINES);
  };
}

drawTiles();
if (data.step) drawSteps(data.step);
const splits = data.step ? add(main, "div", "", "pair") : main;
for (const section of data.sections) drawSection(SPLITS.includes(section.id) ? splits : main, section);
if (!data.sections.length) add(main, "section", "No operator, layer or kernel has changed.");
