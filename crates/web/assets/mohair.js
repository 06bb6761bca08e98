// Every page works without this script. It adds the choice of theme, local times, live updates and keys.
"use strict";

const REFRESH_MS = 2000;
const root = document.documentElement;
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// A browser may forbid storage.
try {
  if (localStorage.mohairTheme) root.dataset.theme = localStorage.mohairTheme;
} catch {}

function switchTheme() {
  const current = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = current === "dark" ? "light" : "dark";
  try {
    localStorage.mohairTheme = root.dataset.theme;
  } catch {}
}

function showLocalTimes(page) {
  const format = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
  for (const time of all("time", page)) {
    const date = new Date(time.dateTime);
    if (!isNaN(date)) time.textContent = format.format(date);
  }
}

const followed = (within) => all(".log[data-tail] pre", within);
const isAtEnd = (pre) => pre.scrollHeight - pre.scrollTop - pre.clientHeight < 8;
const scrollToEnd = (pre) => (pre.scrollTop = pre.scrollHeight);

// Changes only what differs, so that focus, scrolling and typed text survive. `kept` nodes stay as they are.
function morph(old, fresh, kept) {
  if (kept.includes(old) || old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((child, index) => (olds[index] ? morph(olds[index], child, kept) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

let isPaused = false;

function showLiveness(text, tone) {
  Object.assign(one("#live"), { textContent: text, className: tone, hidden: !one("main[data-live]") });
}

function switchLiveness() {
  isPaused = !isPaused;
  if (isPaused) showLiveness("Paused", "idle");
  else showLiveness("Live", "good");
}

const isBusy = () => isPaused || document.hidden || !getSelection().isCollapsed || one(":popover-open");

async function refresh() {
  const response = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(30000) });
  // A standby redirects to the active ResourceManager. That is another origin, which a script may not fetch.
  if (response.type === "opaqueredirect") return location.reload();
  const fresh = one("main", new DOMParser().parseFromString(await response.text(), "text/html"));
  if (response.status >= 500 || !fresh) throw new Error(response.statusText);
  if (isBusy()) return;
  showLocalTimes(fresh);
  // A log that has been scrolled back is being read, so it is left as it is.
  const read = followed().filter((pre) => !isAtEnd(pre));
  morph(one("main"), fresh, read.map((pre) => pre.closest(".log")));
  followed().filter((pre) => !read.includes(pre)).forEach(scrollToEnd);
  showLiveness("Live", "good");
}

async function stayLive() {
  // A page that is slow to make is asked for less often.
  for (let took = 0; one("main[data-live]"); ) {
    await new Promise((wake) => setTimeout(wake, Math.min(REFRESH_MS + 10 * took, 30000)));
    const started = performance.now();
    if (!isBusy()) await refresh().catch(() => showLiveness("No answer", "bad"));
    took = performance.now() - started;
  }
}

function moveInRows(step) {
  const links = all("main tbody td:first-child > a:first-of-type");
  const at = links.findIndex((link) => link.closest("tr").contains(document.activeElement));
  links[Math.max(0, Math.min(links.length - 1, at + step))]?.focus();
}

const KEYS = {
  "/": () => (one("main input[type=search]") ?? one("input[type=search]"))?.select(),
  j: () => moveInRows(1),
  k: () => moveInRows(-1),
  "[": () => one("a[rel=prev]")?.click(),
  "]": () => one("a[rel=next]")?.click(),
  t: switchTheme,
  p: switchLiveness,
  "?": () => one("#keys").togglePopover(),
};
let lastKey;

function onKey(event) {
  if (event.metaKey || (event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph")) return;
  if (event.target.matches("input, select")) return void (event.key === "Escape" && event.target.blur());
  const tab = lastKey === "g" && all("header nav a").find((link) => link.text[0].toLowerCase() === event.key);
  const action = tab ? () => tab.click() : KEYS[event.key];
  lastKey = event.key;
  if (action) {
    event.preventDefault();
    action();
  }
}

addEventListener("DOMContentLoaded", () => {
  all("[data-needs-script]").forEach((element) => (element.hidden = false));
  one("#theme").addEventListener("click", switchTheme);
  one("#live").addEventListener("click", switchLiveness);
  addEventListener("keydown", onKey);
  showLocalTimes(document);
  showLiveness("Live", "good");
  followed().forEach(scrollToEnd);
  stayLive();
});
