// One view's line to Python: it numbers the events, and knows which are waiting and why.

const PATIENCE_MS = 1000;
const ENDED = ["restarting", "autorestarting", "terminating", "dead"];

export class Link {
  #model;
  #kernel; // JupyterLab and Voilà have one; elsewhere only the silence tells that Python is busy
  #view = Math.random().toString(36).slice(2);
  #sent = [];
  #ended = false;
  #cells = new Set(); // running ones; the kernel's own status turns idle whenever another thread has answered
  #busySince = null;
  #cutSince = null;
  next = 1;

  constructor(model) {
    this.#model = model;
    this.#kernel = model.widget_manager?.kernel;
    this.#kernel?.statusChanged?.connect(this.#onStatus);
    this.#kernel?.anyMessage?.connect(this.#onMessage);
  }

  close() {
    this.#kernel?.statusChanged?.disconnect(this.#onStatus);
    this.#kernel?.anyMessage?.disconnect(this.#onMessage);
  }

  /** The number of the last event that the page on show reflects. */
  get done() {
    return this.#model.get("_done")[this.#view] ?? 0;
  }

  get waiting() {
    this.#sent = this.#sent.filter((event) => event.number > this.done);
    return this.#sent;
  }

  get stalled() {
    return isLong(this.waiting[0]?.at);
  }

  /** `control` is what was used, to be shown as waiting. */
  send(event, control = null, buffers = []) {
    const number = this.next++;
    this.#sent.push({ number, at: Date.now(), control });
    this.#model.send({ ...event, view: this.#view, number }, undefined, buffers);
  }

  /** Stop a run now. A kernel that is running a cell answers on its control channel alone. */
  stopRun(run) {
    const header = {
      msg_id: `${this.#view}-${this.next}`,
      msg_type: "pepe_nb_stop",
      date: new Date().toISOString(),
      session: this.#kernel?.clientId,
      username: "",
      version: "5.3",
    };
    const message = { channel: "control", header, parent_header: {}, metadata: {}, content: { run } };
    this.#kernel?.sendControlMessage?.({ ...message, buffers: [] });
  }

  /** What keeps Python from answering: "ended", "cut", "stalled", "busy" or null. Ask it often. */
  trouble() {
    const kernel = this.#kernel;
    this.#cutSince =
      kernel && kernel.connectionStatus !== "connected" ? (this.#cutSince ?? Date.now()) : null;
    const busy = this.#cells.size > 0 || kernel?.status === "busy";
    this.#busySince = busy ? (this.#busySince ?? Date.now()) : null;
    if (this.#ended || kernel?.isDisposed) return "ended";
    if (isLong(this.#cutSince)) return "cut";
    if (this.stalled) return "stalled";
    return isLong(this.#busySince) ? "busy" : null;
  }

  #onMessage = (_, { msg: { header, parent_header } }) => {
    if (header.msg_type === "execute_request") this.#cells.add(header.msg_id);
    if (header.msg_type === "execute_reply") this.#cells.delete(parent_header.msg_id);
  };

  #onStatus = (_, status) => {
    this.#ended ||= ENDED.includes(status);
  };
}

function isLong(since) {
  return Boolean(since) && Date.now() - since > PATIENCE_MS;
}
