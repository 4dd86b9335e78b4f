// Pages come from the server, already escaped. This keeps them current, and sends changes.

const find = (selector) => document.querySelector(selector);
const UNREACHABLE = "The console did not answer. Check whether the change landed before you repeat it.";
let live = true;
let timer;
let turn = 0;
let toastTimer;

// From the origin, since fetch refuses a relative address on a page opened with a password in it.
const address = (path) => new URL(path, location.origin);

// Changes only what differs, so that focus, selection, scroll and open tracebacks stay.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

function patchChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const named = new Map();
  for (const child of [...old.children]) {
    if (child.id && wanted.has(child.id)) named.set(child.id, child);
    else if (child.id) child.remove();
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const fits = next && !next.id && next.nodeName === child.nodeName;
    const kept = child.id ? named.get(child.id) : fits && next;
    // Moving an element takes the focus from it, so unnamed nodes in its way go instead.
    while (kept && next !== kept && !next.id) {
      next = next.nextSibling;
      next.previousSibling.remove();
    }
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept || child, next);
    if (kept) patch(kept, child);
  }
  while (next) {
    const following = next.nextSibling;
    next.remove();
    next = following;
  }
}

function parse(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

async function refresh() {
  clearTimeout(timer);
  if (find("#editor")) return;
  const mine = ++turn;
  let page;
  try {
    const here = address(location.pathname + location.search);
    page = parse(await (await fetch(here, { signal: AbortSignal.timeout(30000) })).text());
  } catch {
    page = null;
  }
  if (mine !== turn) return;
  const fresh = page?.querySelector("main");
  find("#offline").hidden = Boolean(fresh);
  // Another kind of page, as when the registry is back, has other dialogs too.
  if (fresh && fresh.dataset.page !== find("main").dataset.page) return location.reload();
  if (fresh) {
    patch(find("main"), fresh);
    document.title = page.title;
  }
  showPulse();
  if (live && !document.hidden) timer = setTimeout(refresh, 1000);
}

function showPulse() {
  const current = find("#offline").hidden && !find("main.stale");
  find("#live .dot").className = `dot ${!live ? "idle" : current ? "healthy" : "problem"}`;
  find("#live span").textContent = !live ? "Frozen" : current ? "Live" : "Reconnecting";
  find("#live").hidden = Boolean(find("#editor"));
}

function post(path, body) {
  return fetch(address(path), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(60000),
  });
}

async function change(path, body) {
  try {
    return await (await post(path, body)).json();
  } catch {
    return { error: UNREACHABLE };
  }
}

function toast(text) {
  find("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (find("#toast").textContent = ""), 8000);
}

function showError(form, text) {
  const place = form.querySelector("[role=alert]");
  place.textContent = text ?? "";
  place.hidden = !text;
}

// A second press while the first is on its way must not trigger a job twice.
async function once(element, act) {
  if (element.busy) return;
  element.busy = true;
  await act();
  element.busy = false;
}

function openDialog(button) {
  const dialog = find(button.dataset.opens);
  const form = dialog.querySelector("form");
  form.reset();
  showError(form, null);
  dialog.showModal();
}

async function submitDialog(form) {
  const answer = await change(form.getAttribute("action"), Object.fromEntries(new FormData(form)));
  showError(form, answer.error);
  if (answer.error) return;
  form.closest("dialog").close();
  toast(answer.message);
  refresh();
}

async function pressAction(button) {
  const answer = await change(button.dataset.posts, { shards: button.dataset.shards });
  toast(answer.error ?? answer.message);
  refresh();
}

function watchEditor(form) {
  const fields = [...form.querySelectorAll("[name]")];
  const opened = new Map(fields.map((field) => [field, field.value]));
  let previews = 0;
  let typing;

  function edit() {
    const edited = fields.filter((field) => field.value !== opened.get(field));
    const changes = Object.fromEntries(edited.map((field) => [field.name, field.value]));
    return { changes, version: Number(form.dataset.version) };
  }

  // Takes in what someone else saved and says what that was, so that a second save may go ahead.
  function catchUp({ version, values }) {
    const theirs = [];
    for (const field of fields) {
      const [old, mine] = [opened.get(field), field.value];
      field.value = values[field.name];
      opened.set(field, field.value);
      if (field.value !== old) theirs.push(`${field.labels[0].textContent} is now "${field.value}".`);
      if (mine !== old) field.value = mine;
    }
    form.dataset.version = version;
    const changed = "Someone changed this config meanwhile, so nothing was saved.";
    return [changed, ...theirs, "Check the preview, and save again."].join(" ");
  }

  async function preview() {
    const mine = ++previews;
    const response = await post(`${form.dataset.job}/preview`, edit()).catch(() => null);
    const answer = response?.ok ? parse(await response.text()).body : null;
    if (answer && mine === previews) patchChildren(find("#preview"), answer);
  }

  form.addEventListener("input", () => {
    showError(form, null);
    clearTimeout(typing);
    typing = setTimeout(preview, 150);
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    once(form, async () => {
      const answer = await change(form.getAttribute("action"), edit());
      showError(form, answer.values ? catchUp(answer) : answer.error);
      if (answer.error) return preview();
      sessionStorage.setItem("toast", answer.message);
      location.assign(form.dataset.job);
    });
  });
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  const link = event.target.closest("a[data-stays]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    history.replaceState(null, "", link.href);
    refresh();
  } else if (button?.dataset.opens) openDialog(button);
  else if (button?.dataset.posts) once(button, () => pressAction(button));
  else if (button?.hasAttribute("data-closes")) button.closest("dialog").close();
  else if (button?.id === "live") {
    live = !live;
    showPulse();
    refresh();
  }
});

document.addEventListener("submit", (event) => {
  if (!event.target.closest("dialog")) return;
  event.preventDefault();
  once(event.target, () => submitDialog(event.target));
});

document.addEventListener("input", (event) => {
  if (event.target.id !== "search") return;
  const query = new URLSearchParams(new FormData(event.target.form));
  history.replaceState(null, "", `?${query}`);
  refresh();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && find("#search") && !event.target.closest("input")) {
    event.preventDefault();
    find("#search").focus();
  }
});

document.addEventListener("visibilitychange", () => live && !document.hidden && refresh());

if (find("#editor")) watchEditor(find("#editor"));
if (sessionStorage.getItem("toast")) toast(sessionStorage.getItem("toast"));
sessionStorage.removeItem("toast");
showPulse();
timer = setTimeout(refresh, 1000);
