// The buttons that assign classes, and the dialogs that find, add, rename and merge them.

import { createCount, createElement, createName, formatImageCount, getElement, updateChildren } from "./dom.js";
import { editClass, labelImages } from "./edits.js";
import { grid } from "./grid.js";
import { setClassColour, state, subscribe } from "./state.js";

export const CLASS_KEYS = [..."1234567890"];

const picker = getElement("picker");
const pickerInput = getElement("picker-input");
const pickerOptions = getElement("picker-options");
let optionNames = [];
let optionIndex = 0;

// As dtex compares labels: two names that fold to the same text cannot both be classes.
const foldName = (name) => name.normalize("NFKC").toLowerCase().replace(/\s/g, "");
const findClass = (name) => state.classes.find((entry) => foldName(entry.name) === foldName(name));
const addClass = (name) => editClass("classes", { name }, `Added the class ${name}`);

export function assignClass(name) {
  labelImages(grid.targets, () => name, (subject) => `Labelled ${subject} as ${name}`);
}

function createClassButton({ name, given_count }, index) {
  const key = CLASS_KEYS[index] ?? "";
  const properties = { className: "class-button", ariaLabel: `Label as ${name}`, ariaKeyShortcuts: key };
  const button = createElement("button", properties, createElement("kbd", {}, key), createName(name));
  button.append(createCount(given_count));
  button.onclick = () => assignClass(name);
  setClassColour(button, name);
  return button;
}

function selectOption(index) {
  optionIndex = Math.max(0, Math.min(index, optionNames.length - 1));
  for (const option of pickerOptions.children) option.ariaSelected = option === pickerOptions.children[optionIndex];
  pickerInput.ariaActiveDescendantElement = pickerOptions.children[optionIndex] ?? null;
  pickerInput.ariaActiveDescendantElement?.scrollIntoView({ block: "nearest" });
}

function chooseName(name) {
  picker.close();
  if (grid.targets.length) assignClass(name);
  else if (!findClass(name)) addClass(name);
}

/** List the classes that contain the typed text, best match first, and then the text as a new class. */
function renderOptions() {
  const text = pickerInput.value.trim();
  const query = foldName(text);
  const rankName = (name) => (foldName(name) === query ? -1 : foldName(name).indexOf(query));
  optionNames = state.classes.map(({ name }) => name).filter((name) => foldName(name).includes(query));
  optionNames.sort((first, second) => rankName(first) - rankName(second));
  if (text && !findClass(text)) optionNames.push(text);
  const options = optionNames.map((name) => {
    const properties = { role: "option", className: "name", onclick: () => chooseName(name) };
    return createElement("li", properties, findClass(name) ? name : `New class: ${name}`);
  });
  pickerOptions.replaceChildren(...options);
  selectOption(0);
}

export function pickClass() {
  const count = grid.targets.length;
  getElement("picker-heading").textContent = count ? `Label ${formatImageCount(count)} as` : "New class";
  pickerInput.value = "";
  picker.showModal();
  renderOptions();
}

function createClassForm({ name, given_count, is_fixed }) {
  const input = createElement("input", { value: name, ariaLabel: `Name of ${name}`, maxLength: 200, required: true });
  const renameButton = createElement("button", { disabled: true }, "Rename");
  const deleteButton = createElement("button", { type: "button", hidden: given_count > 0 || is_fixed }, "Delete");
  const form = createElement("form", {}, input, renameButton, deleteButton);
  if (is_fixed) Object.assign(input, { readOnly: true, title: "A class of --model cannot be renamed here." });

  function findMergeTarget() {
    const target = findClass(input.value)?.name;
    return target === name ? undefined : target;
  }

  input.oninput = () => {
    renameButton.disabled = [name, ""].includes(input.value.trim());
    renameButton.textContent = findMergeTarget() ? "Merge" : "Rename";
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    const target = findMergeTarget();
    const newName = target ?? input.value.trim();
    const description = target ? `Merged ${name} into ${target}` : `Renamed ${name} to ${newName}`;
    editClass("classes/rename", { name, new_name: newName, allows_merge: Boolean(target) }, description);
  };
  deleteButton.onclick = () => editClass("classes/delete", { name }, `Deleted the class ${name}`);
  return form;
}

export function editClasses() {
  getElement("class-editor").showModal();
  getElement("class-editor").querySelector("input").focus();
}

pickerInput.oninput = renderOptions;
pickerInput.onkeydown = (event) => {
  if (event.isComposing || !["ArrowDown", "ArrowUp", "Enter"].includes(event.key)) return;
  event.preventDefault();
  if (event.key !== "Enter") selectOption(optionIndex + (event.key === "ArrowDown" ? 1 : -1));
  else if (optionNames.length) chooseName(optionNames[optionIndex]);
};

getElement("new-class-form").onsubmit = async (event) => {
  event.preventDefault();
  const [input] = event.target.elements;
  if (await addClass(input.value.trim())) input.value = "";
};

subscribe(() => {
  const { classes } = state;
  const counts = classes.map(({ name, given_count }) => [name, given_count]);
  const createItems = () => classes.map((entry, index) => createElement("li", {}, createClassButton(entry, index)));
  updateChildren(getElement("class-list"), counts, createItems);
  updateChildren(getElement("viewer-classes"), counts, () => classes.map(createClassButton));
  const formInputs = classes.map(({ name, given_count, is_fixed }) => [name, given_count > 0, is_fixed]);
  updateChildren(getElement("class-forms"), formInputs, () => classes.map(createClassForm));
});
