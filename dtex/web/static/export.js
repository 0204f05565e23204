// The dialog that writes the model and the table of all images.

import { getJson, postJson } from "./api.js";
import { createElement, getElement, setText, showError } from "./dom.js";
import { refreshState, state, subscribe } from "./state.js";

const dialog = getElement("export");
const form = getElement("export-form");
let destinations = [];

const getDestinationIndex = () => Number(form.elements.destination?.value);

function createChoice({ location, has_model }, index) {
  const input = createElement("input", { type: "radio", name: "destination", value: index, checked: index === 0 });
  return createElement("label", {}, input, " ", createElement("code", {}, location), has_model ? " (exists)" : "");
}

async function loadDestinations() {
  const result = await getJson("export");
  destinations = result.models;
  setText(getElement("export-table"), result.table);
  getElement("export-models").replaceChildren(...destinations.map(createChoice));
  render();
}

function render() {
  const { is_running, message, blocker } = state.export;
  const button = getElement("export-button");
  const progress = state.activity ? `${state.activity.title}…` : "Exporting…";
  setText(getElement("export-status"), is_running ? progress : (blocker ?? message ?? ""));
  setText(button, destinations[getDestinationIndex()]?.has_model ? "Replace this model, and export" : "Export");
  button.disabled = is_running || blocker !== null;
}

const reportError = (error) => showError("action-error", error.message);

export function showExport() {
  dialog.showModal();
  loadDestinations().catch(reportError);
}

form.onchange = render;
form.onsubmit = (event) => {
  event.preventDefault();
  showError("action-error", "");
  const { location, has_model } = destinations[getDestinationIndex()];
  postJson("export", { model: location, allows_replace: has_model }).then(refreshState, reportError);
};

subscribe((previousState) => {
  render();
  const hasFinished = previousState && state.export.finished_count !== previousState.export.finished_count;
  if (!hasFinished) return;
  if (dialog.open) loadDestinations().catch(reportError);
  else setText(getElement("notice"), state.export.message);
});
