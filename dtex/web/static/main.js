// The page's commands, and the keys and buttons that run them.

import { CLASS_KEYS, assignClass, editClasses, pickClass } from "./classes.js";
import { getElement, placeAlerts, setText, showError } from "./dom.js";
import { canUndo, labelImages, redoEdit, undoEdit } from "./edits.js";
import { showExport } from "./export.js";
import { grid, isUndecided } from "./grid.js";
import { cycleClass, cycleView, hasNextPage, page, showNextPage, showPreviousPage } from "./pages.js";
import { pollState, state } from "./state.js";
import "./summary.js";
import { openViewer } from "./viewer.js";

const TILE_SCALE_STEP = 1.25;

const isAcceptable = (image) => isUndecided(image) && image.prediction !== null;
const isClearable = (image) => image.label !== null || image.is_skipped;
const listSeenImages = () =>
  grid.images.filter((image) => image.wasOnScreen && image.isLoaded && isAcceptable(image));
const dismissError = () => showError("action-error", "");
const isViewerOpen = () => getElement("viewer").open;

function acceptImages(images) {
  labelImages(images.filter(isAcceptable), (image) => image.prediction.label, (subject) => `Accepted ${subject}`);
}

/** Accept only what has been on the screen, and then scroll to the rest. */
function acceptSeenImages() {
  acceptImages(listSeenImages());
  grid.focusCursor("start");
}

function skipImages() {
  labelImages(grid.targets.filter(isUndecided), () => null, (subject) => `Skipped ${subject}`, { isSkipped: true });
}

function clearLabels() {
  labelImages(grid.targets.filter(isClearable), () => null, (subject) => `Cleared ${subject}`);
}

const moveCursor = (offset, event) => grid.moveCursor(offset, event.shiftKey && !isViewerOpen());

// `keys` are as `getKeyName` gives them. A command with `isGridOnly` does nothing in the viewer.
const COMMANDS = {
  moveLeft: { keys: ["ArrowLeft"], run: (event) => moveCursor(-1, event), canRepeat: true },
  moveRight: { keys: ["ArrowRight"], run: (event) => moveCursor(1, event), canRepeat: true },
  moveUp: {
    keys: ["ArrowUp"],
    run: (event) => moveCursor(-grid.columnCount, event),
    canRepeat: true,
    isGridOnly: true,
  },
  moveDown: {
    keys: ["ArrowDown"],
    run: (event) => moveCursor(grid.columnCount, event),
    canRepeat: true,
    isGridOnly: true,
  },
  moveToStart: { keys: ["Home"], run: (event) => moveCursor(-Infinity, event) },
  moveToEnd: { keys: ["End"], run: (event) => moveCursor(Infinity, event) },
  toggleSelection: { keys: [" "], run: () => grid.toggleSelection(), isGridOnly: true },
  selectAll: { keys: ["Ctrl+a"], run: () => grid.setSelection(grid.images), isGridOnly: true },
  selectNone: { keys: ["Escape"], run: () => grid.setSelection([]), isGridOnly: true },
  openViewer: { keys: ["Enter"], run: openViewer },
  pickClass: { keys: ["l", "/"], run: pickClass },
  acceptPredictions: {
    keys: ["a"],
    run: () => acceptImages(grid.targets),
    isEnabled: () => grid.targets.some(isAcceptable),
  },
  acceptSeenImages: {
    keys: ["Shift+a"],
    run: acceptSeenImages,
    isEnabled: () => listSeenImages().length > 0,
    isGridOnly: true,
  },
  skipImages: { keys: ["s"], run: skipImages, isEnabled: () => grid.targets.some(isUndecided) },
  clearLabels: { keys: ["Delete", "Backspace"], run: clearLabels, isEnabled: () => grid.targets.some(isClearable) },
  undoEdit: { keys: ["z", "Ctrl+z"], run: undoEdit, isEnabled: canUndo },
  redoEdit: { keys: ["Shift+z", "Ctrl+Shift+z", "Ctrl+y"], run: redoEdit },
  showNextPage: { keys: ["n"], run: showNextPage, isEnabled: hasNextPage },
  showPreviousPage: { keys: ["p"], run: showPreviousPage, isEnabled: () => page.offset > 0 },
  showNextClass: { keys: ["c"], run: () => cycleClass(1) },
  showPreviousClass: { keys: ["Shift+c"], run: () => cycleClass(-1) },
  showNextView: { keys: ["v"], run: () => cycleView(1), isGridOnly: true },
  showPreviousView: { keys: ["Shift+v"], run: () => cycleView(-1), isGridOnly: true },
  enlargeTiles: { keys: ["+", "="], run: () => grid.scaleTiles(TILE_SCALE_STEP) },
  shrinkTiles: { keys: ["-"], run: () => grid.scaleTiles(1 / TILE_SCALE_STEP) },
  editClasses: { keys: ["r"], run: editClasses },
  showExport: { keys: ["e"], run: showExport },
  showHelp: { keys: ["?"], run: () => getElement("help").showModal() },
};

for (const [index, key] of CLASS_KEYS.entries()) {
  COMMANDS[`assignClass${key}`] = {
    keys: [key],
    run: () => assignClass(state.classes[index].name),
    isEnabled: () => index < state.classes.length,
  };
}

const isEnabled = (command) => state !== null && (command.isEnabled?.() ?? true);

/** Name a key press. Letters do not depend on Caps Lock, and the top row gives digits on every layout. */
function getKeyName(event) {
  const isLetter = /^[a-z]$/i.test(event.key);
  const digit = event.shiftKey ? null : event.code.match(/^Digit(\d)$/)?.[1];
  const modifiers = `${event.ctrlKey || event.metaKey ? "Ctrl+" : ""}${isLetter && event.shiftKey ? "Shift+" : ""}`;
  return modifiers + (digit ?? (isLetter ? event.key.toLowerCase() : event.key));
}

function handleKey(event) {
  const isInOtherDialog = document.querySelector("dialog[open]:not(#viewer)") !== null;
  const activatesButton = event.target.matches("button") && ["Enter", " "].includes(event.key);
  if (event.defaultPrevented || event.altKey || isInOtherDialog || activatesButton) return;
  const keyName = getKeyName(event);
  const command = Object.values(COMMANDS).find(({ keys }) => keys.includes(keyName));
  if (!command || (command.isGridOnly && isViewerOpen())) return;
  event.preventDefault();
  if (isEnabled(command) && (command.canRepeat || !event.repeat)) command.run(event);
}

function renderButtons() {
  for (const button of document.querySelectorAll("[data-command]")) {
    button.disabled = !isEnabled(COMMANDS[button.dataset.command]);
  }
  const acceptButton = document.querySelector("[data-command=acceptSeenImages]");
  acceptButton.hidden = acceptButton.disabled;
  setText(acceptButton.firstChild, `Accept ${listSeenImages().length} seen`);
  const targetCount = grid.targets.length;
  setText(getElement("classes-heading"), targetCount > 1 ? `Label ${targetCount} images as` : "Label as");
}

document.addEventListener("keydown", handleKey);
grid.addEventListener("change", renderButtons);
for (const id of ["action-error", "tabs"]) getElement(id).addEventListener("click", dismissError);
getElement("class-editor").addEventListener("close", dismissError);
for (const button of document.querySelectorAll("[data-command]")) button.onclick = COMMANDS[button.dataset.command].run;
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.querySelector("[data-close]").onclick = () => dialog.close();
  dialog.onclose = () => {
    placeAlerts();
    grid.focusCursor();
  };
}
renderButtons();
pollState();
