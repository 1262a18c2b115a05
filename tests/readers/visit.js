// Uses the page as a person would, and leaves what it saw in an attribute, as JSON's bytes.
function visit(query) {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const one = (selector) => document.querySelector(selector);
  const look = () => ({
    frames: all("#flame button").map((frame) => frame.title),
    rows: all("#tree .name").map((name) => name.textContent),
    matching_rows: all("#tree .match .name").map((name) => name.textContent),
  });
  const enter = (selector, value, event) => {
    one(selector).value = value;
    one(selector).dispatchEvent(new Event(event));
  };
  const matchWidth = () => one("#flame .match").offsetWidth / one("#flame").offsetWidth;

  const report = { ledger: one("#ledger").innerText, start: look() };
  report.first_row = all("#tree tbody tr:first-child td").map((cell) => cell.textContent);
  enter("#search", query, "input");
  Object.assign(report, { found: one("#found").textContent, searched: look(), match_width: [matchWidth()] });
  one("#flame .match").click();
  report.match_width.push(matchWidth());
  all("#flame .outer").find((frame) => frame.textContent === "all").click();
  report.zoomed_out = look();
  one("#tree button").click();
  report.collapsed = look();
  enter("#search", "", "input");
  enter("#view", "layer", "change");
  Object.assign(report, { layers: look(), title: document.title, images: document.images.length });
  document.body.dataset.report = new TextEncoder().encode(JSON.stringify(report)).join();
}
