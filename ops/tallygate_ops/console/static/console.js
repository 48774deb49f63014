// Keys, and the total that follows each tick. Every page works without this file, and no amount
// is ever added up here.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const note = document.querySelector(".review [name=note]");
const total = document.querySelector("#total");
document.documentElement.classList.add("has-script");

let asking;
async function showTotal() {
  asking?.abort();
  const { signal } = (asking = new AbortController());
  total.setAttribute("aria-busy", "true");
  try {
    const body = new URLSearchParams(new FormData(note.form));
    const response = await fetch(total.dataset.from, { method: "POST", body, signal });
    if (!response.ok) throw new Error(response.statusText);
    total.innerHTML = await response.text(); // Rendered and escaped by the server.
  } catch {
    if (signal.aborted) return;
    total.textContent = "The server did not give the total. Reload the page.";
  }
  total.removeAttribute("aria-busy");
}

function enableBulkButtons() {
  const none = !all("[data-step]").some((box) => box.checked);
  for (const button of all("[data-needs-ticks]")) button.disabled = none;
}
enableBulkButtons();

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-ticks-all]")) {
    for (const box of all("[data-step]")) box.checked = target.checked;
  } else if (target.matches(".rows input")) {
    for (const box of all("input", target.closest("tr"))) box.checked &&= box === target;
    showTotal();
  }
  enableBulkButtons();
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) {
    const row = !event.target.closest("a, input") && event.target.closest(".rows tr");
    if (row && getSelection().isCollapsed) row.querySelector("[data-step]")?.click();
    return;
  }
  const { takes, confirm: question } = button.dataset;
  const form = button.form;
  if (form?.elements.fresh) {
    const replays = !["approve", "reject"].includes(button.value);
    form.elements.note.required = Boolean(button.value) && (!replays || form.elements.fresh.checked);
  }
  if (question && !(form.reportValidity() && confirm(question))) event.preventDefault();
  if (takes) {
    for (const box of all(".rows input")) {
      box.checked = box.closest("tr").dataset.marks[takes] === (box.name === "plus" ? "+" : "-");
    }
    showTotal();
  }
});

// One key never closes a hold. It arms the action, and Enter in the note carries it out.
function arm(chosen) {
  for (const button of all("[data-arms]")) button.classList.toggle("armed", button === chosen);
  note.placeholder = chosen ? `Enter to ${chosen.value}, Esc to cancel` : "";
  if (chosen) note.focus();
}

function step(by) {
  const boxes = all("[data-step]");
  const here = boxes.findIndex((box) => box.closest("tr").contains(document.activeElement));
  boxes[Math.max(0, Math.min(boxes.length - 1, here + by))]?.focus();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (key === "Escape") {
    if (note) arm(null);
    target.blur();
  } else if (key === "Enter" && target.matches(".review input")) {
    if (target === note) document.querySelector(".armed")?.click();
  } else if (key === "Enter" && target.matches(".list [data-step]")) {
    target.closest("tr").querySelector("a")?.click();
  } else if (target.matches("input:not([type=checkbox])")) {
    return;
  } else if (key === "j" || key === "k") {
    step(key === "j" ? 1 : -1);
  } else {
    const bound = all("[data-key], [data-arms]").find(
      ({ dataset }) => (dataset.key ?? dataset.arms) === key,
    );
    if (!bound) return;
    if (bound.dataset.arms) arm(bound);
    else if (bound.matches("input")) bound.focus();
    else bound.click();
  }
  event.preventDefault();
});
