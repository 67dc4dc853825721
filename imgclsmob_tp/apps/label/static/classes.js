// The list of classes, and the images of one.

import { act, addClasses, restore } from "./actions.js";
import { ask, button, counted, h, name, nothingHere, number, shown } from "./dom.js";
import { dot } from "./grid.js";
import { showMoreLike } from "./rounds.js";
import { call, imageUrl, renamingsSeen, state } from "./server.js";
import { isLoading, paged, refresh, show } from "./views.js";

const MOST_LISTED = 300;

function browse(heading, request) {
  state.column = request.column ?? state.column;
  const back = () => show(classList);
  const nothing = nothingHere("No images", "None of the data's images is here yet.");
  const view = paged("browse", request, nothing, (total) => [
    button("All classes", back, { key: "Esc" }),
    request.aside && total > 0 && button("Offer again", restore),
  ]);
  const advice = request.aside ? "They are not offered for labelling." : "Select any, and press a key to correct its label.";
  show(Object.assign(view, { tab: "classes", heading, back, about: () => `${counted(view.total(), "image")}. ${advice}` }));
}

/** `renamings` were seen when the dialog opened. */
const renameTo = (column, from, to, what, renamings) =>
  to && to !== from && act(what, "rename-class", () => ({ column: column.title, name: from, to, renamings })).then(refresh);

async function rename(column, from) {
  const [field, seen] = [h("input", { value: from, required: "" }), renamingsSeen()];
  const to = await ask(`Rename “${from}”`, "If another class has the new name, the two are merged.", field, "Rename");
  renameTo(column, from, to?.trim(), "the renaming", seen);
}

async function merge(column, from) {
  const [others, seen] = [column.classes.filter(([own]) => own !== from), renamingsSeen()];
  const field = h("select", others.map(([own]) => h("option", { value: own }, shown(own))));
  renameTo(column, from, await ask(`Merge “${from}” into`, "Its images get the class that you choose here.", field, "Merge"), "the merge", seen);
}

function row(mark, title, count, images, ...controls) {
  const strip = h("div.strip", images.map((image) => h("img", { src: imageUrl(image), alt: "", loading: "lazy" })));
  return h("div.class-row", mark || h("span.dot"), h("div", name(title, "b"), h("span.soft", count)), strip, h("div.controls", controls));
}

function classRow(column, place, [own, count], images = []) {
  const remove = () => act("the removal", "remove-class", () => ({ column: column.title, name: own })).then(refresh);
  const findMore = () => {
    state.column = place;
    showMoreLike(images[0], own);
  };
  return row(
    dot(column, own), own, counted(count, "image"), images,
    button("View", () => browse(own, { column: place, name: own }), { disabled: !count }),
    button("Find more", findMore, { disabled: !images.length }),
    column.isEditable && button("Rename", () => rename(column, own)),
    column.isEditable && (count ? button("Merge", () => merge(column, own), { disabled: column.classes.length < 2 }) : button("Remove", remove)),
  );
}

function columnPanel(column, place, samples) {
  const rows = column.classes.slice(0, MOST_LISTED).map((own) => classRow(column, place, own, samples.get(own[0])));
  const pick = async () => {
    const field = h("select", column.classes.map(([own]) => h("option", { value: own }, shown(own))));
    const own = await ask("View a class", "Type the start of its name.", field, "View");
    if (own) browse(own, { column: place, name: own });
  };
  if (column.classes.length > MOST_LISTED) rows.push(row(null, `${number(column.classes.length - MOST_LISTED)} more`, "", [], button("Choose one", pick)));
  if (!column.hasClasses) {
    const images = [...samples.values()].flat().slice(0, 10);
    rows.push(row(null, "All values", "Smallest first", images, button("View", () => browse(column.title, { column: place }))));
  }
  if (!rows.length) rows.push(h("div.class-row.soft", "There are no classes yet."));
  return [state.status.columns.length > 1 && name(column.title, "h3"), h("div.panel.classes", rows)];
}

export const classList = {
  tab: "classes",
  heading: "Classes",
  about: () => "Look through a class to check its labels, or find more images of a rare one.",
  tools() {
    const editable = state.status.columns.filter((column) => column.isEditable);
    const text = (title) => (state.status.columns.length > 1 ? `Add to ${shown(title)}` : "Add classes");
    return [
      button("Undo", () => document.querySelector("[data-command=undo]").click(), { key: "U", disabled: !state.history.length }),
      ...editable.map(({ title }) => button(text(title), () => addClasses(title).then(refresh), { primary: true })),
    ];
  },
  changed() {
    const key = JSON.stringify(state.status.columns);
    if (key !== classList.drawn && !isLoading()) refresh(); // another tab has changed the classes
  },
  async load() {
    classList.drawn = JSON.stringify(state.status.columns);
    const { samples } = await call("class-samples");
    const aside = (title, kind) =>
      row(null, title, counted(state.status[kind], "image"), [], button("View", () => browse(title, { aside: kind }), { disabled: !state.status[kind] }));
    const panels = state.status.columns.map((column, place) => columnPanel(column, place, new Map(samples[place])));
    return { sheet: [panels, h("div.panel.classes", aside("Skipped", "skipped"), aside("Discarded", "discarded"))] };
  },
};
