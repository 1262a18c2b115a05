// Appended to a report. It uses the page as a person would, and leaves what it saw in the title.
{
  const controls = document.getElementById("filters");
  const visible = () =>
    [...document.querySelectorAll("tbody tr")]
      .filter((row) => row.checkVisibility())
      .map((row) => row.querySelector("code").textContent);
  const using = (action) => {
    action();
    const names = visible();
    controls.reset();
    controls.dispatchEvent(new Event("input"));
    return names;
  };
  const set = (values) => () => {
    for (const [name, value] of Object.entries(values)) {
      controls[name].value = value;
      controls[name].dispatchEvent(new Event("input", { bubbles: true }));
    }
  };
  const bar = document.querySelector('.chart button[value="structural"] + .bar');
  const seen = {
    verdict: document.querySelector("h1").textContent,
    all: visible().length,
    failed: using(set({ status: "FAIL" })),
    searched: using(set({ search: "CONV2D nn." })),
    combined: using(set({ status: "FAIL", family: "FFT" })),
    gaps: using(set({ category: "argument_builder_gap" })).length,
    clicked: using(() => bar.previousElementSibling.click()).length,
    bar: [...bar.children].filter((part) => part.offsetWidth > 0).map((part) => part.title),
    lacking: [...document.querySelectorAll(".lacking")].map((line) => line.textContent),
    injected: document.querySelectorAll("img, b").length + (window.injected ?? 0),
    requests: performance.getEntriesByType("resource").length,
  };
  document.title = [...new TextEncoder().encode(JSON.stringify(seen))].join(" ");
}
