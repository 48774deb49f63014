// Keys, and the total that follows each tick. Every page works without this file, and no amount
// is ever added up here.
//
// Typing never changes the ledger. A button that does is pressed only by a single click or by
// Ctrl+Enter, which no text contains. This file runs before the page has any button.
"use strict";

// Any button that posts a form is taken to act, unless it is marked as harmless.
const ACTS = "[method=post] button:not([type=button], [data-harmless])";

const one = (selector) => document.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
document.documentElement.classList.add("has-script");

let asking;
async function showTotal() {
  const total = one("#total");
  asking?.abort();
  const { signal } = (asking = new AbortController());
  total.setAttribute("aria-busy", "true");
  try {
    const body = new URLSearchParams(new FormData(total.closest("form")));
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
document.addEventListener("DOMContentLoaded", enableBulkButtons);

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
  if (!button) return;
  // The second click of a double click can land on the next page, which nobody has read.
  if (event.detail > 1 && button.matches(ACTS)) return event.preventDefault();
  const { takes } = button.dataset;
  const form = button.form;
  if (form?.elements.fresh) {
    const replays = !["approve", "reject"].includes(button.value);
    form.elements.note.required = Boolean(button.value) && (!replays || form.elements.fresh.checked);
  }
  if (takes) {
    for (const box of all(".rows input")) {
      box.checked = box.closest("tr").dataset.marks[takes] === (box.name === "plus" ? "+" : "-");
    }
    showTotal();
  }
});

// Chooses the button that Ctrl+Enter will press, or none.
function arm(chosen) {
  for (const button of all("[data-arms]")) button.classList.toggle("armed", button === chosen);
  const note = one(".review [name=note]");
  if (note) note.placeholder = chosen ? `Ctrl+Enter to ${chosen.value}, Esc to cancel` : "";
}

function step(by) {
  const boxes = all("[data-step]");
  const here = boxes.findIndex((box) => box.closest("tr").contains(document.activeElement));
  boxes[Math.max(0, Math.min(boxes.length - 1, here + by))]?.focus();
}

// Browsers press a focused button when Enter goes down, and when space comes up.
function keepFromPressing(event) {
  if (["Enter", " "].includes(event.key) && event.target.matches(ACTS)) event.preventDefault();
}
document.addEventListener("keydown", keepFromPressing);
document.addEventListener("keyup", keepFromPressing);

document.addEventListener("keydown", (event) => {
  const { key, target, ctrlKey, metaKey } = event;
  if (event.altKey || event.isComposing) return;
  const note = one(".review [name=note]");
  const bound = all("[data-key]").find(({ dataset }) => dataset.key === key);
  if (ctrlKey || metaKey) {
    const button = target.matches(ACTS) ? target : target.form?.querySelector(".armed");
    if (key !== "Enter" || !button) return;
    if (!event.repeat) button.click();
  } else if (key === "Escape") {
    arm(null);
    target.blur();
  } else if (key === "Enter" && target.matches(".list [data-step]")) {
    target.closest("tr").querySelector("a")?.click();
  } else if (target.matches("input:not([type=checkbox])")) {
    return;
  } else if (key === "j" || key === "k") {
    step(key === "j" ? 1 : -1);
  } else if (bound) {
    if (bound.matches("input")) bound.focus();
    else bound.click();
  } else if (note && /^\S$/u.test(key)) {
    // Any other character starts the note, so that what follows it is text and not more keys.
    // An action's key does so too on a hold that lacks the action, and then arms nothing.
    arm(all("[data-arms]").find(({ dataset }) => dataset.arms === key));
    note.focus();
    note.setSelectionRange(note.value.length, note.value.length);
    if (!["a", "x", "r"].includes(key)) return;
  } else {
    return;
  }
  event.preventDefault();
});
