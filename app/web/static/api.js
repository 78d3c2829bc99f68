// Talking to the service. `report(text, done, total)` hears how each step is getting on.

const UPLOAD_LIMIT = Number(document.body.dataset.uploadLimit);
const UNREACHABLE = "The service cannot be reached. Check that it is still running, then try again.";

// `html` is the server's own wording of the message, from templates that escape every name.
export class Refusal extends Error {
  constructor(status, { error, html }) {
    super(error ?? `The service answered ${status}.`);
    Object.assign(this, { status, html });
  }
}

const FROM_A_PAGE = { "X-Wording": "page" };

async function call(address, { headers, ...options } = {}) {
  const response = await fetch(address, { ...options, headers: { ...FROM_A_PAGE, ...headers } }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
  });
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response;
}

// A file is sent afresh each time, since it may have been edited. Unlike fetch, XMLHttpRequest tells how much is sent.
export async function upload(file, report, signal) {
  if (file.size > UPLOAD_LIMIT) throw new Error(`${file.name} is past this service's limit of ${UPLOAD_LIMIT / 1e6} MB.`);
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", `api/uploads?${new URLSearchParams({ name: file.name })}`);
    request.setRequestHeader("Content-Type", "application/octet-stream");
    request.responseType = "json";
    request.upload.onprogress = (event) => report(`Uploading ${file.name}`, event.loaded, event.total);
    request.onerror = () => reject(new Error(UNREACHABLE));
    request.onabort = () => reject(signal.reason);
    request.onload = () => request.status === 201
      ? resolve(request.response.id)
      : reject(new Refusal(request.status, request.response ?? {}));
    signal.addEventListener("abort", () => request.abort());
    request.send(file);
  });
}

const remove = (address) => call(address, { method: "DELETE", keepalive: true });

export const discard = (id) => remove(`api/uploads/${id}`).catch(() => {}); // it would expire anyway
export const cancel = (id) => remove(`api/jobs/${id}`);

export async function start(address, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await call(address, options)).json();
}

export async function follow(id, report) {
  for (;;) {
    const job = await (await call(`api/jobs/${id}?wait=0.4&limit=0`)).json();
    if (job.state !== "queued" && job.state !== "running") return job;
    const { task, done, total } = job.progress ?? { task: job.state === "queued" ? "Waiting for other jobs" : "Working" };
    report(task, done, total);
  }
}

// What the server has to show for a job that has ended: `html` for its form, or the `page` to go to.
export async function outcome(id) {
  return (await call(`jobs/${id}/outcome`)).json();
}

export async function fragment(address) {
  return (await call(address)).text();
}
