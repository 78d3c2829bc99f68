// Chosen files, which may be edited after they were chosen.

// A browser will not read a file that has changed since. One that was dropped has a handle, which can open it anew.
const handles = new WeakMap();

export class ChangedFile extends Error {
  constructor(file) {
    super(`${file.name} has changed since you chose it. Choose it again, so that its new contents are used.`);
  }
}

export async function currentFiles(input) {
  const opened = await Promise.all((handles.get(input) ?? []).map((handle) => handle.then((found) => found.getFile())))
    .catch(() => []);
  const chosen = [...input.files];
  if (opened.length === chosen.length && opened.every((file, at) => file.name === chosen[at].name)) return opened;
  for (const file of chosen) {
    await file.slice(0, 1).arrayBuffer().catch(() => {
      input.value = "";
      nameFiles(input);
      throw new ChangedFile(file);
    });
  }
  return chosen;
}

export function nameFiles(input) {
  const zone = input.closest(".drop");
  if (!zone) return;
  const title = zone.querySelector("strong"), names = [...input.files].map((file) => file.name);
  title.textContent = names.length > 3 ? `${names.length} files` : names.join(" and ") || title.dataset.blank;
  zone.classList.toggle("filled", names.length > 0);
}

document.addEventListener("drop", ({ target, dataTransfer }) => {
  if (target.type !== "file" || !DataTransferItem.prototype.getAsFileSystemHandle) return;
  handles.set(target, [...dataTransfer.items].map((item) => item.getAsFileSystemHandle()));
});

document.addEventListener("click", ({ target }) => {
  if (target.type !== "file") return;
  // Choosing the same file again is no change to the browser, so the old choice must go first.
  handles.delete(target);
  if (target.value) {
    target.value = "";
    target.dispatchEvent(new Event("change", { bubbles: true }));
  }
});
