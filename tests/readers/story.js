// Clicks and zooms through the top of a page, and leaves what it saw in an attribute, as JSON's bytes.
const texts = (selector) => [...document.querySelectorAll(selector)].map((element) => element.innerText);
const leave = (report) => (document.body.dataset.report = new TextEncoder().encode(JSON.stringify(report)).join());

function visitStory(kernelName) {
  const canvas = byId("lanes");
  const details = () => byId("details").innerText;
  const press = (key, element = canvas) => element.dispatchEvent(new KeyboardEvent("keydown", { key }));
  // `ns` is a moment of the step, and `row` says how far down the pointer is.
  const at = (ns, { row }) => {
    const { left, top } = canvas.getBoundingClientRect();
    return { clientX: left + timeline.x(ns), clientY: top + row.y + 8 };
  };
  const click = (ns, item) => canvas.dispatchEvent(new MouseEvent("click", at(ns, item)));
  const kernel = timeline.step.rows.flatMap((row) => row.items).find((item) => item.name === kernelName);
  const [gap] = timeline.step.gaps;
  const middle = (item) => item.start + item.ns / 2;
  const shown = () => timeline.span / timeline.step.ns;

  const report = { tiles: texts(".tile"), columns: texts("#steps .column").length, findings: texts("#findings li"), ranks: texts("#ranks tbody tr") };
  click(middle(kernel), kernel);
  report.kernel = details();
  const colour = canvas.getContext("2d").getImageData((timeline.x(kernel.end) - 6) * devicePixelRatio, (kernel.row.y + 14) * devicePixelRatio, 1, 1);
  report.kernel_colour = [...colour.data];
  // The blank in the kernel's own row.
  click(middle(gap), kernel);
  report.gap = details();

  const before = timeline.x(middle(kernel));
  canvas.dispatchEvent(new WheelEvent("wheel", { ...at(middle(kernel), kernel), ctrlKey: true, deltaY: -100 }));
  report.wheel = [shown(), Math.abs(timeline.x(middle(kernel)) - before)];
  click(middle(kernel), kernel);
  report.zoomed_kernel = details();
  press("Enter");
  report.filled = kernel.ns / timeline.span;
  press("ArrowRight");
  report.next = details();
  press("0");
  report.reset = shown();
  document.querySelector("#findings button").click();
  report.finding_gap = details();

  press("Home", document.querySelector("#steps .columns"));
  leave({ ...report, split: byId("split-of").innerText, too_wide: document.documentElement.scrollWidth > innerWidth });
}

function visitDiff() {
  const report = { verdict: texts("#verdict")[0], tiles: texts(".tile"), columns: texts(".column").length, operators: texts("#operators tr") };
  leave({ ...report, names: texts("#layers .name"), images: document.images.length, too_wide: document.documentElement.scrollWidth > innerWidth });
}

function visitLarge() {
  const merged = timeline.step.rows.flatMap((row) => (row.lane.holds === "work" ? row.items : []));
  leave({ kernels: sum(merged.map((item) => item.count)), all: root.kernels, notes: texts("#timeline-note, #merged") });
}
