// The top of the page: steps, their split, findings, ranks, and the largest layers and operators.
const { steps, findings, ranks } = data.story;
const span = steps?.are_found ? "a step" : "the trace";

function drawTiles() {
  if (steps) {
    if (steps.are_found) tile("Median step", duration(steps.median_ns), steps.spread);
    else tile("Whole trace", duration(steps.median_ns), "No steps were found. --step names a step's range.");
    const idle = steps.usual.gpu?.find(([name]) => name === "idle")[1];
    const [phase, ns] = steps.usual.phases.reduce((a, b) => (b[1] > a[1] ? b : a));
    if (idle === undefined) tile("Longest phase", phase, `${duration(ns)}, ${percent(ns, steps.usual.ns)} of ${span}`);
    else tile("GPU idle", percent(idle, steps.usual.ns), `${duration(idle)} of ${span}`);
  }
  if (findings.length) tile("Largest gain", duration(findings[0].ns), findings[0].title, findings[0].share >= 0.1 ? "bad" : "");
  for (const [label, value, remark] of data.story.tiles) tile(label, value, remark);
}

function drawSplit(bar) {
  const shown = bar ?? steps.usual;
  reveal("split");
  byId("split-of").textContent = `${shown.name}, ${duration(shown.ns)}${shown.warmup ? " (warm-up)" : ""}`;
  const body = byId("split-bars");
  body.replaceChildren();
  for (const [title, parts] of [["By phase", shown.phases], ["On the GPU", shown.gpu]]) {
    if (!parts) continue;
    add(body, "h3", title);
    stack(body, parts, shown.ns);
    legend(body, parts);
  }
}

function drawSteps() {
  const section = reveal("steps");
  stepChart(section, steps.bars, steps.median_ns, ceiling(steps.bars, steps.median_ns), drawSplit);
  add(section, "p", steps.note, "quiet");
}

function drawFindings() {
  const section = reveal("findings");
  const list = add(section, "ol");
  for (const finding of findings) {
    const item = add(list, "li");
    const gain = add(item, "div", "", "gain");
    add(gain, "strong", duration(finding.ns));
    add(gain, "span", percent(finding.share, 1), "quiet");
    stack(gain, [[finding.cause, finding.ns]], finding.ns / finding.share);
    const words = add(item, "div");
    const title = add(words, "h3", finding.title);
    for (const place of finding.places) add(title, "code", place);
    add(words, "p", finding.text);
    add(words, "p", `Try: ${finding.advice}`, "quiet");
    const gap = timeline?.longestGap(finding);
    if (gap) add(item, "button", "Show in timeline", "control").onclick = () => timeline.reveal(gap);
  }
  if (!findings.length) add(section, "p", `Nothing that optrace looks for takes a large part of ${span}.`);
  add(section, "p", data.story.findings_note, "quiet");
}

function drawRanks() {
  const section = reveal("ranks");
  const pictures = [
    ["<work and collectives", (rank) => rank.exchange],
    ["<by phase", (rank) => rank.bar.phases],
    ["<on the GPU", (rank) => rank.bar.gpu],
  ].filter(([, parts]) => ranks.rows.some(parts));
  const body = table(section, ["<", "step", ...pictures.map(([heading]) => heading)]);
  const scale = largest(ranks.rows.map((rank) => rank.bar.ns));
  for (const rank of ranks.rows) {
    const row = add(body, "tr");
    const name = add(row, "td", rank.bar.name, "text");
    if (rank.is_straggler) add(name, "b", " straggler", "bad");
    add(row, "td", duration(rank.bar.ns));
    for (const [, parts] of pictures) stack(add(row, "td", "", "picture"), parts(rank) ?? [], scale);
  }
  const keys = add(body, "tr");
  add(keys, "td").colSpan = 2;
  for (const [, parts] of pictures) {
    const used = ranks.rows.flatMap((rank) => parts(rank) ?? []).filter(([, ns]) => ns > 0);
    legend(add(keys, "td", "", "picture"), [...new Set(used.map(([name]) => name))].map((name) => [name]));
  }
  add(section, "p", ranks.note ?? "", "quiet");
  if (!ranks.collectives.length) return;
  add(section, "h3", `Collectives in ${span}, as means over the ranks`);
  const collectives = table(section, ["<", "<line", "size", "calls", "waiting", "moving data", "bandwidth"]);
  for (const cells of ranks.collectives) {
    const row = add(collectives, "tr");
    cells.forEach((cell, index) => add(row, "td", cell ?? "", index < 2 ? "text" : ""));
  }
}

function drawLargest(id) {
  const rows = data.story[id];
  if (!rows.length) return;
  add(reveal(id).firstChild, "span", `by their own ${data.story.clock} time`);
  const body = table(byId(id), ["<", "<", `in ${span}`, "share"]);
  for (const [name, ns] of rows) {
    const row = add(body, "tr");
    add(row, "td", name, "text");
    stack(add(row, "td", "", "picture"), [[data.story.clock === "GPU" ? "compute" : "mixed", ns]], rows[0][1]).ariaHidden = "true";
    add(row, "td", duration(ns));
    add(row, "td", percent(ns, data.story.total_ns));
  }
}

drawTiles();
if (steps?.are_found) drawSteps();
if (steps) drawSplit();
if (steps || findings.length) drawFindings();
if (ranks) drawRanks();
drawLargest("layers");
drawLargest("operators");
