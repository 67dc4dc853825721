// The header's status, and the notices below it.

import { act } from "./actions.js";
import { button, byId, counted, fill, h, number, shown, toast } from "./dom.js";
import { changed, state } from "./server.js";

let drawn;
let outsideEdits;

const notice = (kind, title, text, ...controls) => h(`div.notice.${kind}`, h("p", h("b", title), shown(text)), controls);

function notices() {
  const { file, fileProblem, modelProblem, lost } = state.status;
  if (state.isStopped) return [];
  if (state.outage) return [notice("error", "The server has stopped, so nothing more is saved.", state.outage)];
  const settle = (restore) => () => act(restore ? "the restoring" : "the removal", "lost", () => ({ restore }));
  const dismiss = () => {
    state.failure = "";
    changed();
  };
  return [
    fileProblem && notice("error", "Nothing can be saved until the file is mended.", fileProblem),
    state.failure && !fileProblem && notice("error", "Not saved.", state.failure, button("Dismiss", dismiss)),
    lost > 0 &&
      notice("warning", `Another program removed ${counted(lost, "label")} from ${shown(file)}.`, "An editor does that when it saves an older copy.",
        button("Put them back", settle(true)), button("Leave them out", settle(false))),
    modelProblem && notice("warning", "The model is not available, but labels are still saved.", modelProblem),
  ].filter(Boolean);
}

export function drawNotices() {
  const { status } = state;
  const found = notices();
  const key = found.map((each) => each.textContent).join();
  if (key !== drawn) fill(byId("notices"), found);
  drawn = key;

  if (status.outsideEdits > (outsideEdits ?? Infinity)) toast(`${status.file} was edited elsewhere. Those edits are kept.`);
  outsideEdits = status.outsideEdits;

  const hasFailed = Boolean(state.failure || status.fileProblem || (state.outage && !state.isStopped));
  const saved = hasFailed ? "Not saving" : state.pending ? "Saving…" : `${counted(status.labelled, "label")} saved`;
  byId("saved").classList.toggle("failed", hasFailed);
  byId("saved").title = shown(status.file);
  if (byId("saved").textContent !== saved) fill(byId("saved"), saved);

  const [text, bar] = byId("embedding").children;
  byId("embedding").hidden = status.isEmbedded || Boolean(status.modelProblem || state.outage) || state.isStopped;
  fill(text, status.embedded ? `Embedding ${number(status.embedded)} of ${number(status.images)}` : "Loading the model");
  if (status.embedded) Object.assign(bar, { max: status.images, value: status.embedded });
}
