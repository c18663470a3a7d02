// Keeps the page current by fetching its own URL and patching what differs, so
// that scroll, focus, open sections and half-typed forms stay as they are.
// Every page is complete without this script.
"use strict";

const RETRY_MS = 2000;
const TIMEOUT_MS = 15000;

function syncAttributes(shown, fresh) {
  // Whether a section is open is the reader's choice.
  const theirs = (name) => name === "open" && shown.tagName === "DETAILS";
  for (const { name } of [...shown.attributes]) {
    if (!fresh.hasAttribute(name) && !theirs(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value && !theirs(name)) shown.setAttribute(name, value);
  }
}

function patch(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
  } else if (!shown.matches("form, [data-keep]") && !shown.isEqualNode(fresh)) {
    syncAttributes(shown, fresh);
    patchChildren(shown, fresh);
  }
}

// keyOf tells siblings apart, so that a new row above does not turn the focused one into another.
function keyOf(node) {
  return node.nodeName + " " + (node.getAttribute?.("data-key") ?? node.getAttribute?.("id") ?? "");
}

function patchChildren(shown, fresh) {
  const spare = Map.groupBy(shown.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((next) => {
    const old = spare.get(keyOf(next))?.shift();
    if (old) patch(old, next);
    return old ?? next;
  });
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let cursor = shown.firstChild;
  for (const node of wanted) {
    if (node === cursor) cursor = cursor.nextSibling;
    else shown.insertBefore(node, cursor);
  }
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement;
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (next) patch(part, next);
  }
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  light(pointedOwner);
}

function setConnected(connected) {
  document.documentElement.dataset.connection = connected ? "live" : "lost";
  document.getElementById("connection").textContent = connected ? "Live" : "Offline";
  document.getElementById("connection-lost").hidden = connected;
}

// refresh returns how long to wait. The server asks for longer where a page is costly to draw.
async function refresh() {
  const body = document.body;
  const reply = await fetch(body.dataset.source, {
    cache: "no-store",
    headers: { "If-None-Match": body.dataset.etag },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const etag = reply.headers.get("ETag");
  if (!etag) throw new Error(`not a dashboard page: status ${reply.status}`);
  if (reply.status !== 304) show(await reply.text());
  body.dataset.etag = etag;
  return Number(reply.headers.get("Topoplace-Refresh-Ms")) || RETRY_MS;
}

async function follow() {
  setConnected(true);
  for (let wait = RETRY_MS; ; ) {
    await new Promise((resume) => setTimeout(resume, wait));
    if (document.hidden) continue;
    try {
      wait = await refresh();
      setConnected(true);
    } catch {
      wait = RETRY_MS;
      setConnected(false);
    }
  }
}

let pointedOwner = null;

// light previews, under the pointer or the focus, what selecting an owner would show.
function light(owner) {
  pointedOwner = owner;
  for (const el of document.querySelectorAll("[data-owner]")) {
    el.classList.toggle("pointed", el.dataset.owner === owner);
  }
}

for (const type of ["pointerover", "focusin"]) {
  document.addEventListener(type, ({ target }) => {
    const owner = target.closest?.("[data-owner]")?.dataset.owner ?? null;
    if (owner !== pointedOwner) light(owner);
  });
}

// Selecting an owner changes the URL without losing the reader's place in the drawing.
document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const href = link.getAttribute("href");
  try {
    const reply = await fetch(href, { cache: "no-store" });
    show(await reply.text());
    history.replaceState(null, "", href);
    if (document.body.dataset.source) document.body.dataset.source = href;
  } catch {
    location.assign(href);
  }
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("select[data-submit]")) target.form.requestSubmit();
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

if (document.body.dataset.source) follow();
