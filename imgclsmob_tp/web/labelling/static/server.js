// Talking to the server. Nothing is shown as done before the server says that it is on the disk.

const token = new URLSearchParams(location.search).get("token");
const tab = (sessionStorage.tab ??= Math.random().toString(36).slice(2));

export const state = {
  status: null, // the server's last word on the labels
  view: null,
  cards: [],
  column: 0, // the target that the keys are for
  pending: 0, // changes on their way to the disk
  failure: "", // why the last change was not saved
  outage: "", // why the server does not answer
  isStopped: false,
  history: [], // for undo
};

const listeners = [];
export const onChange = (listener) => listeners.push(listener);
export const changed = () => listeners.forEach((listener) => listener());

export const imageUrl = (image, size = "small") => `/images/${image}?size=${size}&server=${document.body.dataset.server}`;

export const column = () => state.status.columns[state.column];

const allCards = () => state.cards.flatMap((card) => (card.twin ? [card, card.twin] : [card]));

export async function call(route, body = {}) {
  let response;
  try {
    response = await fetch(`/api/${route}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `token ${token}` },
      body: JSON.stringify({ tab, images: allCards().map((card) => card.image), ...body }),
      signal: route === "status" ? AbortSignal.timeout(15000) : undefined,
    });
  } catch {
    state.outage = "Start the command again, and open the URL that it prints. Every label that was shown as saved is on the disk.";
    throw new Error("The server does not answer.");
  }
  state.outage = response.status === 403 ? "It has been started anew. Open the URL that it printed." : "";
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function take(status) {
  if (status.revision < state.status?.revision) return; // a slow poll must not take back a later change
  state.status = status;
  const fresh = new Map(status.cards.map((card) => [card.image, card]));
  for (const card of allCards()) Object.assign(card, fresh.get(card.image));
}

export async function poll() {
  await call("status").then(take, () => {});
  if (state.status) changed();
}

let queue = Promise.resolve();

/** Run `task` after all earlier ones, so that quick typing keeps its order. */
export function inTurn(task) {
  const result = queue.then(task);
  queue = result.catch(reportError);
  return result;
}

/** Save a change. `body` is a function, since earlier changes decide what it holds. Gives null if that fails. */
export function save(route, body, cards = []) {
  state.pending++;
  cards.forEach((card) => (card.saving = (card.saving ?? 0) + 1));
  changed();
  return inTurn(async () => {
    try {
      const sent = body();
      const outcome = sent && (await call(route, sent));
      if (outcome) {
        take(outcome.status);
        state.failure = "";
      }
      return outcome;
    } catch (error) {
      state.failure = error.message;
      return null;
    } finally {
      state.pending--;
      cards.forEach((card) => card.saving--);
      changed();
    }
  });
}
