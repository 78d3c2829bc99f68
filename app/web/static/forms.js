// A form with `data-action` is sent to the API as JSON, and its job is followed in place.

import { cancel, discard, follow, fragment, outcome, start, upload } from "./api.js";
import { currentFiles, nameFiles } from "./files.js";
import { forgetTicks } from "./ticks.js";
import { linkFields, reporter, show, showError, unfold } from "./messages.js";

localStorage.setItem("home", new URL(document.baseURI).pathname);

const items = (text) => text.split(/[,\n]/).map((item) => item.trim()).filter(Boolean);

function pair(text) {
  const parts = text.split("=").map((part) => part.trim());
  if (parts.length !== 2) throw new Error(`Write “${text}” as name=value.`);
  return parts;
}

async function readFields(fields, send) {
  const body = {};
  for (const field of fields) {
    const { name, value, type, dataset } = field;
    if (!name || field.disabled || type === "submit" || value === dataset.was) continue;
    if (type === "checkbox" && !dataset.as) {
      if (field.checked || field.defaultChecked) body[name] = field.checked;
    } else if (!(value || dataset.was) || (type === "checkbox" && !field.checked)) continue;
    else if (type === "file") {
      const ids = [], files = await currentFiles(field);
      for (const file of files) ids.push(await send(file));
      if (field.webkitdirectory) body[name] = Object.fromEntries(files.map((file, at) => [file.webkitRelativePath, ids[at]]));
      else body[name] = field.multiple ? ids : ids[0];
    } else if ("key" in dataset) body[name] = { ...body[name], [dataset.key]: value };
    else if (dataset.as === "item") body[name] = [...body[name] ?? [], value];
    else if (dataset.as === "list") body[name] = items(value);
    else if (dataset.as === "pairs") body[name] = Object.fromEntries(items(value).map(pair));
    else body[name] = type === "number" ? Number(value) : type === "text" ? value.trim() : value;
  }
  return body;
}

// Send the fields, wait for the job, and give its outcome. The signal cancels whichever step is under way.
async function perform(address, fields, extra, report, signal) {
  const uploads = [];
  const send = async (file) => uploads[uploads.push(await upload(file, report, signal)) - 1];
  let isWanted = false;
  try {
    const body = { ...await readFields(fields, send), ...extra };
    signal.throwIfAborted();
    report("Starting");
    // A field that the address names, as in `bases/{ref}/extend`, goes there and not in the body.
    const filledIn = address.replace(/\{(\w+)\}/g, (_, name) => {
      const value = body[name];
      delete body[name];
      return encodeURIComponent(value);
    });
    const { id } = await start(filledIn, body);
    isWanted = true;
    const stop = () => cancel(id).catch(() => {});
    if (signal.aborted) stop();
    signal.addEventListener("abort", stop);
    await follow(id, report);
    isWanted = false;
    return await outcome(id);
  } finally {
    // If the page is left while the job runs, the job still needs its files.
    if (!isWanted) uploads.forEach(discard);
  }
}

// The work under way in each form, and in each form's look at its file.
const underWay = new WeakMap();

function begin(owner) {
  underWay.get(owner)?.abort();
  underWay.set(owner, new AbortController());
  return underWay.get(owner).signal;
}

const panelOf = (form) => form.querySelector(".submit").previousElementSibling;

async function submit(form, pressed) {
  const working = form.querySelector(".submit .working"), buttons = form.querySelectorAll(".submit > button");
  const extra = pressed?.name ? { [pressed.name]: pressed.value } : {};
  const panel = panelOf(form), fields = [...form.elements];
  const inspection = form.querySelector(".inspection");
  buttons.forEach((button) => { button.disabled = true; });
  panel.querySelectorAll(".notice").forEach((notice) => notice.remove());
  try {
    const address = pressed?.dataset.action ?? form.dataset.action;
    const { page, html } = await perform(address, fields, extra, reporter(working), begin(form));
    if (page) {
      forgetTicks(form);
      go(page);
    } else show(panel, html);
    // The same refusal, twice, would look like two.
    if (!page && inspection?.querySelector(".bad")) show(inspection.firstElementChild, "");
  } catch (error) {
    showError(panel, error);
  }
  buttons.forEach((button) => { button.disabled = false; });
  working.hidden = true;
}

function go(page) {
  const target = new URL(page, document.baseURI);
  const isHere = target.pathname + target.search === location.pathname + location.search;
  location.assign(target);
  if (isHere) location.reload();
}

async function inspect(form, inspection) {
  const [panel, working] = inspection.children, signal = begin(inspection);
  const report = (...step) => signal.aborted || reporter(working)(...step);
  const fields = inspection.dataset.fields.split(" ").map((name) => form.elements[name]).filter(Boolean);
  show(panel, "");
  working.hidden = true;
  if (!form.elements.data.files.length) return;
  try {
    const { html } = await perform("api/inspections", fields, {}, report, signal);
    if (!signal.aborted) show(panel, html);
  } catch (error) {
    if (!signal.aborted) showError(panel, error);
  }
  if (!signal.aborted) working.hidden = true;
}

async function addType(box) {
  const [name, parent] = ["name", "parent"].map((part) => box.querySelector(`[data-new=${part}]`).value.trim());
  const panel = box.querySelector("[aria-live]");
  try {
    if (!name || !parent) throw new Error("Give the new type a name, and say what it is a kind of.");
    const extra = { name, parent };
    const { page, html } = await perform("api/cell-types", [], extra, () => {}, begin(box));
    if (!page) return show(panel, html);
    for (const list of box.closest("main").querySelectorAll("select[data-key], [data-new=parent]")) list.add(new Option(name));
    panel.textContent = `${name} is now at the end of each list.`;
  } catch (error) {
    showError(panel, error);
  }
}

// The other lists of its row then offer only the chosen column's values.
function narrowChoices(column) {
  for (const list of column.closest("tr").querySelectorAll("select:not([data-narrows])")) {
    if (list.selectedOptions[0].parentElement.label !== column.selectedOptions[0].text) list.value = "";
    for (const group of list.querySelectorAll("optgroup")) {
      group.hidden = group.disabled = group.label !== column.selectedOptions[0].text;
    }
  }
}

// The figure and its links to files get the form's choices, unless the server refuses them.
async function redraw(form) {
  const address = new URL(form.dataset.figure, document.baseURI), figure = form.closest("figure");
  try {
    for (const [name, value] of Object.entries(await readFields(form.elements))) {
      for (const item of [value].flat()) address.searchParams.append(name, item);
    }
    const response = await fetch(address, { headers: { "X-Wording": "page" } });
    if (!response.ok) throw new Error((await response.json()).error);
    panelOf(form).replaceChildren();
    figure.querySelector("source")?.remove();
    figure.querySelector("img").src = address;
    for (const link of figure.querySelectorAll("figcaption a")) link.search = address.search;
  } catch (error) {
    showError(panelOf(form), error);
  }
}

document.addEventListener("submit", (event) => {
  if (event.target.dataset.figure) {
    event.preventDefault();
    redraw(event.target);
  }
  if (!event.target.dataset.action) return;
  event.preventDefault();
  submit(event.target, event.submitter);
});

// Enter would press the first button, which may be the opposite of what was meant, or one that cannot be undone.
document.addEventListener("keydown", (event) => {
  const buttons = event.target.form?.querySelectorAll("button:not([type=button])") ?? [];
  if (event.key === "Enter" && event.target.matches("input") && buttons.length > 1) event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  const { form, name } = target;
  if (!form) return;
  if ("narrows" in target.dataset) narrowChoices(target);
  // The groups to choose from are those of the column that was shown.
  if (name === "group" && !form.dataset.action) for (const side of ["case", "reference"]) form.elements[side]?.closest(".field").remove();
  if (!form.dataset.action) return;
  // What was said of one file is not true of the next.
  if (target.type === "file" || name === "cohort") panelOf(form).replaceChildren();
  const inspection = form.querySelector(".inspection");
  if (inspection) {
    // The input is a file or a stored cohort, never both.
    if (name === "data" && form.elements.cohort) form.elements.cohort.value = "";
    if (name === "cohort") form.elements.data.value = "";
    if (name === "cohort" || inspection.dataset.fields.split(" ").includes(name)) inspect(form, inspection);
  }
  form.querySelectorAll("[type=file]").forEach(nameFiles);
});

document.addEventListener("input", ({ target }) => {
  // A preview is not true of other choices.
  if (!target.closest(".outcome")) target.form?.querySelector("[data-preview]")?.remove();
});

document.addEventListener("click", ({ target }) => {
  const link = target.closest("a[href*='#']");
  if (link?.pathname === location.pathname) unfold(document.getElementById(link.hash.slice(1)));
  for (const menu of document.querySelectorAll("details.menu[open]")) menu.open = menu.contains(target) && !target.closest("a");
  if (target.matches("[data-add-type]")) addType(target.closest(".new-type"));
  if (!target.matches("[data-cancel]")) return;
  const watched = target.closest("[data-follow]");
  if (watched) cancel(watched.dataset.follow).catch((error) => showError(watched, error));
  else underWay.get(target.form)?.abort();
});

// Back keeps a form's choices, so a fold that holds one is opened: no setting of the last job may stay hidden.
addEventListener("pageshow", () => setTimeout(() => {
  for (const field of document.querySelectorAll("form details :is(input, select)")) {
    const usual = field.matches("select") ? (field.querySelector("[selected]") ?? field.options[0])?.value : field.defaultValue;
    if (field.type === "checkbox" ? field.checked !== field.defaultChecked : field.value !== usual) unfold(field);
  }
  document.querySelectorAll("form [type=file]").forEach(nameFiles);
}));

// Jobs that were started before this page was loaded.
for (const watched of document.querySelectorAll("[data-follow]")) {
  follow(watched.dataset.follow, reporter(watched.querySelector(".working")))
    .then(async ({ id }) => {
      if (watched.closest("main")) location.reload();
      else watched.innerHTML = (await outcome(id)).line;
    })
    .catch((error) => showError(watched, error));
}

// Parts of a page that take a while to work out.
for (const place of document.querySelectorAll("[data-load]")) {
  fragment(place.dataset.load).then((html) => show(place, html), (error) => showError(place, error));
}

// What is folded away on the screen belongs on paper, unless it is a form.
addEventListener("beforeprint", () => {
  for (const fold of document.querySelectorAll("main details:not(.menu)")) fold.open ||= !fold.querySelector("form");
});

unfold(document.getElementById(location.hash.slice(1)));
linkFields(document);
document.querySelectorAll("[data-narrows]").forEach(narrowChoices);
