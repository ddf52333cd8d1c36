"use strict";
// Links the parts of the page. Elements with the same data-at stem from one line of the user's.

const program = document.getElementById("program");
const stages = new Map([["staged", program.firstElementChild]]);
let chosen = null;

function choose(anchor, origin) {
  chosen = anchor;
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  const selector = `[data-at="${CSS.escape(anchor)}"]`;
  for (const element of document.querySelectorAll(selector)) element.classList.add("chosen");
  for (const pane of document.querySelectorAll(".pane")) {
    if (!pane.contains(origin)) reveal(pane, pane.querySelector(selector));
  }
}

// Scrolls the pane alone: scrollIntoView would move the whole page too.
function reveal(pane, element) {
  if (!element) return;
  for (let up = element.parentElement; up !== pane; up = up.parentElement) {
    if (up.tagName === "DETAILS") up.open = true;
  }
  const offset = element.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  pane.scrollTop += offset - pane.clientHeight / 3;
}

function showStage(name) {
  if (!stages.has(name)) {
    const lines = document.createElement("div");
    lines.append(document.getElementById(name).content);
    stages.set(name, lines);
  }
  program.replaceChildren(stages.get(name));
  for (const tab of document.querySelectorAll("[data-stage]")) {
    tab.setAttribute("aria-pressed", tab.dataset.stage === name);
  }
  if (chosen) choose(chosen, null);
}

// Marks the source lines that left ops in the Program.
function markLinesWithOps() {
  const anchors = new Set([...program.querySelectorAll("[data-at]")].map((op) => op.dataset.at));
  for (const line of document.querySelectorAll("#source [data-at]")) {
    line.classList.toggle("has-ops", anchors.has(line.dataset.at));
  }
}

document.addEventListener("click", ({ target }) => {
  const tab = target.closest("[data-stage]");
  const linked = target.closest("[data-at]");
  if (tab) showStage(tab.dataset.stage);
  else if (linked) choose(linked.dataset.at, linked);
});

markLinesWithOps();
