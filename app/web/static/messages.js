// Showing how work is getting on, and what came of it.

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

export function reporter(working) {
  const bar = working.querySelector("progress"), label = working.querySelector("span");
  return (text, done, total) => {
    working.hidden = false;
    label.textContent = text;
    if (total > 1) bar.value = done / total;
    else bar.removeAttribute("value");
  };
}

// Labels that have been settled outlive a later error.
export function show(panel, html) {
  const kept = panel.querySelector("[data-keep]");
  panel.innerHTML = html;
  if (kept && !panel.querySelector("[data-keep]")) panel.append(kept);
  linkFields(panel);
  // An option that an error asks for must not stay folded away.
  for (const mention of panel.querySelectorAll(".bad [data-field]")) unfold(fieldOf(mention));
}

export function showError(panel, error) {
  const note = element("p", { className: "notice bad" });
  if (error.name === "AbortError") Object.assign(note, { className: "notice", textContent: "Cancelled." });
  else if (error.html) note.innerHTML = error.html;
  else note.textContent = error.message;
  if (error.status === 401) note.append(" ", element("a", { href: location.href.split("#")[0], textContent: "Sign in again" }));
  show(panel, note.outerHTML);
}

function fieldOf(mention) {
  const name = CSS.escape(mention.dataset.field);
  const selector = `[name="${name}"]:not([type=hidden]):not(:disabled)`;
  return mention.closest("form")?.querySelector(selector) ?? document.querySelector(`form[data-cures] ${selector}`)
    ?? document.querySelector(selector);
}

export function unfold(inner) {
  for (let fold = inner?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
}

// An option that a message names becomes a button that leads to its field, and fills in any value that it gives.
export function linkFields(root) {
  for (const mention of root.querySelectorAll("span[data-field]")) {
    if (!fieldOf(mention)) continue;
    const button = element("button", { type: "button", className: "link", textContent: mention.textContent });
    Object.assign(button.dataset, mention.dataset);
    mention.replaceWith(button);
  }
}

document.addEventListener("click", ({ target }) => {
  const field = target.matches("button[data-field]") && fieldOf(target);
  if (!field) return;
  const { value } = target.dataset;
  unfold(field);
  field.focus();
  field.scrollIntoView({ block: "center" });
  if (!value) return;
  const option = [...field.options ?? []].find((each) => each.value === value || each.dataset.name === value);
  if (field.type === "checkbox") field.checked = value.toLowerCase() !== "false";
  else if (option || !field.options) field.value = option?.value ?? value;
  field.dispatchEvent(new Event("change", { bubbles: true }));
});
