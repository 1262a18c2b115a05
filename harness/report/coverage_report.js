const form = document.getElementById("filters");
const rows = [...document.querySelectorAll("tbody tr")];
const texts = rows.map((row) => row.cells[1].textContent.toLowerCase());

function filter() {
  const words = form.search.value.toLowerCase().split(/\s+/);
  const chosen = ["status", "family", "category"].filter((name) => form[name].value);
  rows.forEach((row, index) => {
    row.hidden =
      !words.every((word) => texts[index].includes(word)) ||
      !chosen.every((name) => row.dataset[name] === form[name].value);
  });
  form.shown.value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
for (const button of document.querySelectorAll(".chart button")) {
  button.addEventListener("click", () => {
    form.family.value = button.value;
    filter();
    form.scrollIntoView();
  });
}
filter();
