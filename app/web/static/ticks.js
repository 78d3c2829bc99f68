// Ticks in a table that has pages. Those on the other pages stay ticked, and are sent with the form.

const keyOf = (form) => `ticks ${form.dataset.action}`;

export const forgetTicks = (form) => sessionStorage.removeItem(keyOf(form));

for (const table of document.querySelectorAll("[data-ticks]")) {
  const form = table.closest("form"), name = table.dataset.ticks, line = form.querySelector("[data-ticked]");
  const boxes = [...table.querySelectorAll(`[name=${name}]`)];
  const ticked = new Set(JSON.parse(sessionStorage.getItem(keyOf(form))));
  let elsewhere = [...ticked].filter((value) => !boxes.some((box) => box.value === value));

  const update = () => {
    const here = boxes.filter((box) => box.checked).map((box) => box.value);
    sessionStorage.setItem(keyOf(form), JSON.stringify([...here, ...elsewhere]));
    line.replaceChildren();
    if (!elsewhere.length) return;
    const clear = Object.assign(document.createElement("button"), { type: "button", className: "link", textContent: "Untick them" });
    clear.onclick = () => update(elsewhere = []);
    line.append(`Also ticked, out of view: ${elsewhere.join(", ")}. `, clear);
    for (const value of elsewhere) {
      const field = Object.assign(document.createElement("input"), { type: "hidden", name, value });
      field.dataset.as = "item";
      line.append(field);
    }
  };

  for (const box of boxes) box.checked = ticked.has(box.value);
  table.addEventListener("change", update);
  update();
}
