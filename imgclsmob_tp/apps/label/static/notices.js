// The header's status, and the notices below it.

import { act } from "./actions.js";
import { button, byId, counted, fill, h, number, shown } from "./dom.js";
import { history } from "./history.js";
import { changed, save, state } from "./server.js";
import { refresh, show } from "./views.js";

let drawn;
let newsRead = 0;

const notice = (kind, title, text, ...controls) => h(`div.notice.${kind}`, h("p", title && h("b", title), shown(text)), controls);

/** The cards of a round follow the labels by themselves. */
const reload = () => state.view.tab !== "label" && refresh();

function notices() {
  const { file, fileProblem, isFileGone, modelProblem, lost, turnedBack, lostVersion, news } = state.status;
  if (state.isStopped) return [];
  if (state.outage) return [notice("error", "The server has stopped, so nothing more is saved.", state.outage)];
  const settle = (restore) => () => act("the restoring", "lost", () => ({ restore, version: lostVersion })).then(reload);
  const dismiss = (change) => () => {
    change();
    changed();
  };
  const losses = [lost > turnedBack && `removed ${counted(lost - turnedBack, "label")}`, turnedBack && `turned ${counted(turnedBack, "label")} back to an earlier value`];
  const unread = news.filter(([place]) => place >= newsRead);
  return [
    fileProblem && notice("error", "Nothing can be saved until the file is mended.", fileProblem),
    state.failure && !fileProblem && notice("error", "Not saved.", state.failure.text, button("Dismiss", dismiss(() => (state.failure = null)))),
    isFileGone && notice("error", `${shown(file)} has been moved, deleted or emptied.`, "Its labels are still in the history beside it.",
      button("Write it again", () => save("finish", () => ({})).then(reload))),
    lost > 0 &&
      notice("warning", `Another program ${losses.filter(Boolean).join(" and ")} in ${shown(file)}.`, "An editor does that when it saves an older copy.",
        button("Put them back", settle(true)), button("Show them", () => show(history())), button("Leave them out", settle(false))),
    unread.length > 0 && notice("news", "", unread.map(([, text]) => text).join(" "), button("OK", dismiss(() => (newsRead = unread.at(-1)[0] + 1)))),
    modelProblem && notice("warning", "The model is not available, but labels are still saved.", modelProblem),
  ].filter(Boolean);
}

export function drawNotices() {
  const { status } = state;
  const found = notices();
  const key = found.map((each) => each.textContent).join() + status.lostVersion + status.news.at(-1)?.[0];
  if (key !== drawn) fill(byId("notices"), found);
  drawn = key;

  const hasFailed = Boolean(state.failure || status.fileProblem || status.isFileGone || (state.outage && !state.isStopped));
  const saved = hasFailed ? "Not saved" : state.pending ? "Saving…" : `${counted(status.labelled, "label")} saved`;
  byId("saved").classList.toggle("failed", hasFailed);
  byId("saved").title = shown(status.file);
  if (byId("saved").textContent !== saved) fill(byId("saved"), saved);

  const [text, bar] = byId("embedding").children;
  byId("embedding").hidden = status.isEmbedded || Boolean(status.modelProblem || state.outage) || state.isStopped;
  fill(text, status.embedded ? `Embedding ${number(status.embedded)} of ${number(status.images)}` : "Loading the model");
  if (status.embedded) Object.assign(bar, { max: status.images, value: status.embedded });
}
