// Every page reads and submits without this. It adds selection, shortcuts and the choice of theme.
"use strict";

const root = document.documentElement;
const all = (selector) => [...document.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);

// Before the first paint, so that the other theme never flashes.
root.dataset.theme = localStorage.getItem("memroute-theme") ?? "";

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("memroute-theme", root.dataset.theme);
}

function selectPoint(chosen) {
  for (const point of all("[data-point]")) point.setAttribute("aria-pressed", point === chosen);
  for (const source of all("[data-points]")) {
    source.classList.toggle("lit", source.dataset.points.split(" ").includes(chosen?.dataset.point));
  }
  (one(".quoted.lit") ?? one(".message.lit"))?.scrollIntoView({ block: "nearest" });
}

function stepThroughPoints(step) {
  const points = all("[data-point]");
  const place = points.indexOf(one("[data-point][aria-pressed=true]")) + step;
  const point = points[Math.min(Math.max(place, 0), points.length - 1)];
  point?.focus();
  selectPoint(point);
}

function showTopic(event) {
  const topic = event.target.closest("[data-shows-topic]")?.dataset.showsTopic;
  for (const message of all("[data-topic]")) {
    message.classList.toggle("faint", topic !== undefined && message.dataset.topic !== topic);
  }
}

// A link may carry a token after its #, which a browser sends to no server and so to no log.
function signInFromLink() {
  const form = one("[data-sign-in]");
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  if (!form) return;
  form.elements.token.value = token;
  form.requestSubmit();
}

// A page that answers a form is never stored, so Back could not show it again. It takes an address that can be reloaded.
function keepPlaceInHistory() {
  const question = one("[data-enter-sends]");
  const { address } = document.body.dataset;
  if (address) history.replaceState(question?.value, "", address);
  else if (question && history.state) question.value = history.state;
}

// Not scrollIntoView, which makes Tab start from there and pass over the link that skips the menu.
function revealCurrentPageInMenu() {
  const link = one(".side [aria-current]")?.getBoundingClientRect();
  if (!link) return;
  one(".side nav").scrollBy(link.left + (link.width - innerWidth) / 2, 0);
  one(".side").scrollBy(0, Math.max(link.bottom - innerHeight, 0));
}

addEventListener("DOMContentLoaded", () => {
  keepPlaceInHistory();
  signInFromLink();
  revealCurrentPageInMenu();
  const wanted = one(".message[aria-current]");
  const isTall = wanted?.offsetHeight > innerHeight / 2;
  const hit = wanted?.querySelector(".hit");
  (hit ?? wanted)?.scrollIntoView({ block: !hit && isTall ? "start" : "center" });
  if (one("[data-topic]")) for (const type of ["pointerover", "focusin"]) document.addEventListener(type, showTopic);
});

document.addEventListener("click", ({ target }) => {
  if (target.closest("[data-theme-switch]")) switchTheme();
  const point = target.closest("[data-point]");
  const source = target.closest("a, summary") ? null : target.closest("[data-points]");
  if (point) selectPoint(point.getAttribute("aria-pressed") === "true" ? null : point);
  else if (source) selectPoint(one(`[data-point="${source.dataset.points.split(" ")[0]}"]`));
});

document.addEventListener("keydown", (event) => {
  // Enter also ends the composing of a Chinese word, which must send nothing.
  if (event.isComposing || event.keyCode === 229 || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Enter" && !event.shiftKey && event.target.matches("[data-enter-sends]")) {
      event.preventDefault();
      event.target.form.requestSubmit();
    }
  } else if (event.key === "j" || event.key === "k") {
    stepThroughPoints(event.key === "j" ? 1 : -1);
  } else if (event.key === "Escape") {
    selectPoint(null);
  } else if (event.key === "/" && one("[data-search]")) {
    event.preventDefault();
    one("[data-search]").select();
  } else {
    all("[data-key]").find((link) => link.dataset.key === event.key)?.click();
  }
});

document.addEventListener("input", ({ target }) => {
  const wanted = target.dataset.mustBe;
  if (wanted) target.setCustomValidity(target.value.trim() === wanted ? "" : `Type ${wanted}`);
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  const form = event.target;
  if (form.dataset.sent || (question && !confirm(question))) event.preventDefault();
  else if (form.method === "post") {
    // A double click sends the form once.
    form.dataset.sent = "yes";
    setTimeout(() => delete form.dataset.sent, 2000);
  }
});
