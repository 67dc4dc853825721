// Talking to the server. Nothing is shown as done before the server says that it is on the disk.

const token = new URLSearchParams(location.search).get("token");
const tab = (sessionStorage.tab ??= Math.random().toString(36).slice(2));

export const state = {
  status: null, // the server's last word on the labels
  view: null,
  cards: [],
  column: 0, // the target that the keys are for
  pending: 0, // changes on their way to the disk
  failure: null, // why a change was not saved, and the cards that still wait for it
  outage: "", // why the server does not answer
  isStopped: false,
  history: [], // for undo
};

const listeners = [];
export const onChange = (listener) => listeners.push(listener);
export const changed = () => listeners.forEach((listener) => listener());

export const imageUrl = (image, size = "small") => `/images/${image}?size=${size}&server=${document.body.dataset.server}`;

export const column = () => state.status.columns[state.column];

const withTwins = (cards) => cards.flatMap((card) => (card.twin ? [card, card.twin] : [card]));

const allCards = () => withTwins(state.cards);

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

/** How many renamings of classes the person has seen. */
export const renamingsSeen = () => state.status.renamings.length;

/** Answers that the server gave after `seen` renamings, in the names that the classes have now. */
export function inNamesOfNow(answers, seen) {
  const later = state.status.renamings.slice(seen);
  const renamed = (title) => (name) => later.reduce((now, [own, old, next]) => (own === title && old === now ? next : now), name);
  const entries = Object.entries(answers ?? {}).map(([title, names]) => [title, [...new Set(names.map(renamed(title)))].sort()]);
  return Object.fromEntries(entries.filter(([, names]) => !names.includes(null)));
}

/** A card whose change is still on its way keeps the version that the person saw, unless this tab has `changed` it. */
function take(status, changedImages = []) {
  if (status.revision < state.status?.revision) return; // a slow poll must not take back a later change
  state.status = status;
  const fresh = new Map(status.cards.map((card) => [card.image, card]));
  for (const card of allCards()) if (!card.saving || changedImages.includes(card.image)) Object.assign(card, fresh.get(card.image));
}

export async function poll() {
  await call("status").then((status) => take(status), () => {});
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
  const [renamings, held] = [renamingsSeen(), withTwins(cards)];
  const images = [...new Set([...allCards(), ...held].map((card) => card.image))];
  state.pending++;
  held.forEach((card) => (card.saving = (card.saving ?? 0) + 1));
  changed();
  return inTurn(async () => {
    let outcome = null;
    try {
      const sent = body();
      outcome = sent && (await call(route, { renamings, images, ...sent }));
    } catch (error) {
      state.failure = { text: error.message, cards: [...new Set([...(state.failure?.cards ?? []), ...cards])] };
    }
    state.pending--;
    held.forEach((card) => card.saving--);
    if (outcome) {
      take(outcome.status, outcome.changedImages);
      forgetFailure(cards);
    }
    changed();
    return outcome;
  });
}

/** A failure stays on the page until its cards have been saved, or are no longer shown. */
function forgetFailure(saved) {
  const cards = state.failure?.cards.filter((card) => !saved.includes(card) && state.cards.includes(card));
  state.failure = cards?.length ? { ...state.failure, cards } : null;
}
