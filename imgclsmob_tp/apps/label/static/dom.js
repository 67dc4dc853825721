// Building elements. Text goes in as text nodes, so that no name from the data is ever read as HTML.

export const byId = (id) => document.getElementById(id);

/** `h("p.soft", {title: "…"}, "text", child)`. Functions become listeners, and false or null is left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function button(text, click, { key, primary, disabled, selected } = {}) {
  const attributes = { click, disabled: Boolean(disabled), "aria-selected": selected && "true" };
  return h(primary ? "button.primary" : "button", attributes, text, key && h("kbd", key));
}

/** A browser hides control characters, and obeys those that reverse the text around them. */
export const shown = (text) =>
  text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (letter) => `\\u${letter.codePointAt(0).toString(16).padStart(4, "0")}`);

export const name = (text, selector = "span") => h(`${selector}.name`, { title: shown(text) }, shown(text));

export const number = (value) => value.toLocaleString("en");

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const nothingHere = (title, text, ...controls) => h("div.empty", h("h3", title), h("p", text), controls);

let toastTimer;

export function toast(text) {
  byId("toast").textContent = shown(text);
  byId("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), 2500 + 40 * text.length);
}

/** A dialog with one field. Gives the field's value, or null if the dialog is cancelled. */
export function ask(title, text, field, confirm) {
  const dialog = byId("ask");
  fill(byId("ask-title"), shown(title));
  fill(byId("ask-text"), text);
  fill(byId("ask-field"), field);
  fill(byId("ask-ok"), confirm);
  field.setAttribute("aria-labelledby", "ask-title");
  byId("ask-cancel").onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  field.select?.();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue ? field.value : null)));
}
