// A page with a [data-live] element asks for itself again until it has none.
async function refresh() {
  const main = document.querySelector("main");
  if (!main.querySelector("[data-live]")) return;
  const isInUse = document.hidden || main.querySelector("input:focus, details[open]") || !getSelection().isCollapsed;
  if (!isInUse) {
    const text = await fetch(location.href).then((reply) => reply.text(), () => "");
    const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
    if (fresh) main.replaceWith(fresh);
  }
  setTimeout(refresh, 1000);
}
setTimeout(refresh, 500);

// A report has no server, so it searches here, by the rule of `catalogue.search`.
const search = document.querySelector(".report .search");
search?.addEventListener("submit", (event) => event.preventDefault());
search?.addEventListener("input", () => {
  const words = search.q.value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = document.getElementById("found");
  let count = 0;
  for (const item of found.querySelectorAll("li")) {
    const lacking = words.filter((word) => !item.dataset.words.includes(word));
    item.hidden = lacking.length === words.length || !lacking.every((word) => item.dataset.table.includes(word));
    count += !item.hidden;
  }
  found.querySelector("h2").textContent = `${count} result${count === 1 ? "" : "s"}`;
  found.hidden = !words.length;
  document.getElementById("schemas").hidden = !found.hidden;
});

// The editor's line numbers scroll with its text.
for (const editor of document.querySelectorAll(".editor textarea")) {
  const numbers = editor.previousElementSibling;
  editor.addEventListener("scroll", () => (numbers.scrollTop = editor.scrollTop));
}

// Connecting and reading a file take a while, and a second click would do it twice.
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.target.ariaBusy) event.preventDefault();
  event.target.ariaBusy = "true";
});
addEventListener("pageshow", () => document.querySelectorAll("form").forEach((form) => (form.ariaBusy = null)));

addEventListener("change", ({ target }) => {
  if (target.dataset.all) {
    for (const box of document.getElementsByName(target.dataset.all)) box.checked = target.checked;
  } else if (target.dataset.limit) {
    target.setCustomValidity(target.files[0]?.size > target.dataset.limit ? "This file is too large." : "");
  }
});
