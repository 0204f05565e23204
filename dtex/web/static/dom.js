// Helpers that build the page. Text always becomes a text node, and is never parsed as HTML.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Return a user's text, isolated so that its direction does not affect its neighbours. */
export const createName = (text) => createElement("bdi", { className: "name", title: text }, text);

export const createCount = (count) => createElement("span", { className: "count" }, formatNumber(count));

export const formatNumber = (count) => count.toLocaleString("en");

export const formatImageCount = (count) => `${formatNumber(count)} ${count === 1 ? "image" : "images"}`;

export const formatPercent = (fraction, round = Math.round) => `${round(fraction * 100)}%`;

/** Set an element's text only if it differs, so that a live region does not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const renderedInputs = new WeakMap();

/** Replace the children of `parent` only if `inputs` have changed, and keep the focus at the same index. */
export function updateChildren(parent, inputs, createChildren) {
  const serialisedInputs = JSON.stringify(inputs);
  if (renderedInputs.get(parent) === serialisedInputs) return;
  renderedInputs.set(parent, serialisedInputs);
  const listControls = () => [...parent.querySelectorAll("button, input")];
  const focusIndex = listControls().indexOf(document.activeElement);
  parent.replaceChildren(...createChildren());
  listControls()[focusIndex]?.focus();
}

/** Show or, for an empty message, hide an error. It moves into the top dialog, because that hides the page. */
export function showError(id, message) {
  const element = getElement(id);
  setText(element, message);
  element.hidden = !message;
  placeAlerts();
}

export function placeAlerts() {
  const alerts = document.querySelector(".alerts");
  const parent = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body;
  if (alerts.parentElement !== parent) parent.append(alerts);
}
