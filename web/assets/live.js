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
  } else if (!shown.isEqualNode(fresh)) {
    // In a form the attributes are only defaults, so what the reader has typed or chosen stays.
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

const CONNECTION_LABELS = { live: "Live", lost: "Offline", refused: "No access" };

function setConnection(state) {
  document.documentElement.dataset.connection = state;
  document.getElementById("connection").textContent = CONNECTION_LABELS[state];
  document.getElementById("connection-lost").hidden = state !== "lost";
  document.getElementById("connection-refused").hidden = state !== "refused";
}

// setAddress makes the address bar, and later refreshes, name what is drawn.
function setAddress(url) {
  history.replaceState(null, "", url);
  if (document.body.dataset.source) document.body.dataset.source = url;
}

// refresh returns how long to wait, or null once the server refuses this reader.
// The server asks for longer where a page is costly to draw.
async function refresh() {
  const body = document.body;
  const reply = await fetch(body.dataset.source, {
    cache: "no-store",
    headers: { "If-None-Match": body.dataset.etag },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (reply.status === 401 || reply.status === 403) return null;
  const etag = reply.headers.get("ETag");
  if (!etag) throw new Error(`not a dashboard page: status ${reply.status}`);
  if (reply.status !== 304) show(await reply.text());
  if (reply.redirected) setAddress(reply.url);
  body.dataset.etag = etag;
  return Number(reply.headers.get("Topoplace-Refresh-Ms")) || RETRY_MS;
}

async function follow() {
  setConnection("live");
  for (let wait = RETRY_MS; wait !== null; ) {
    await new Promise((resume) => setTimeout(resume, wait));
    if (document.hidden) continue;
    try {
      wait = await refresh();
      setConnection(wait === null ? "refused" : "live");
    } catch {
      wait = RETRY_MS;
      setConnection("lost");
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
    if (!reply.ok) throw new Error(`status ${reply.status}`);
    show(await reply.text());
    setAddress(href);
  } catch {
    location.assign(href);
  }
});

// A choice from a select's list applies at once. Keys that step through a closed
// select also change it, and those choices wait for Enter.
let stepping = false;

document.addEventListener("keydown", (event) => {
  if (!event.target.matches("select[data-submit]")) return;
  if (event.key === "Enter") {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
  stepping = event.key !== " " && !event.altKey;
});

for (const type of ["keyup", "pointerdown"]) {
  document.addEventListener(type, () => (stepping = false));
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("select[data-submit]") && !stepping) target.form.requestSubmit();
});

// Going back restores the controls as they were left, which is not what this address draws.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) document.querySelectorAll("form[autocomplete=off]").forEach((form) => form.reset());
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

if (document.body.dataset.source) follow();
