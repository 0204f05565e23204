// One page of images, with a cursor and a selection. Images keep their positions while they are labelled.

import { createElement, getElement } from "./dom.js";
import { createCaption, createImage, describeLabel } from "./images.js";

const MIN_TILE_SIZE = 72;
const MAX_TILE_SIZE = 480;
const MIN_SEEN_FRACTION = 0.6;

export const isUndecided = (image) => image.label === null && !image.is_skipped && !image.isSaving;

/** Dispatches "change" when the cursor, the selection or an image changes, and "open" for the viewer. */
class Grid extends EventTarget {
  images = [];
  #element = getElement("grid");
  #cursorIndex = 0;
  #selection = new Set();
  #visibilityObserver = new IntersectionObserver((entries) => this.#markOnScreen(entries), {
    threshold: MIN_SEEN_FRACTION,
  });

  get currentImage() {
    return this.images[this.#cursorIndex];
  }

  /** The images that an action applies to. */
  get targets() {
    return this.#selection.size ? [...this.#selection] : this.images.slice(this.#cursorIndex, this.#cursorIndex + 1);
  }

  get columnCount() {
    return getComputedStyle(this.#element).gridTemplateColumns.split(" ").length;
  }

  setImages(images, { isSingle = false } = {}) {
    this.images = images;
    this.#selection.clear();
    this.#visibilityObserver.disconnect();
    this.#element.classList.toggle("single", isSingle);
    this.#element.replaceChildren(...images.map((image, index) => this.#createCard(image, index, isSingle)));
    this.setCursor(0);
  }

  /** Take the labels of `updates`, but not their predictions: accepting must apply what the user was shown. */
  updateLabels(updates) {
    const updatesById = new Map(updates.map((update) => [update.id, update]));
    for (const image of this.images) {
      const { label, is_skipped } = updatesById.get(image.id) ?? image;
      Object.assign(image, { label, is_skipped });
    }
    this.render();
  }

  setCursor(index) {
    this.#cursorIndex = Math.max(0, Math.min(index, this.images.length - 1));
    this.render();
    this.focusCursor();
  }

  focusCursor(block = "nearest") {
    const card = this.#element.children[this.#cursorIndex];
    card?.scrollIntoView({ block });
    card?.focus({ preventScroll: true });
  }

  moveCursor(offset, extendsSelection = false) {
    const index = Math.max(0, Math.min(this.#cursorIndex + offset, this.images.length - 1));
    if (extendsSelection) this.#selectRange(index);
    this.setCursor(index);
  }

  /** Clear the selection, and move to the next undecided image, or else to the next one. */
  advanceCursor() {
    this.#selection.clear();
    const laterIndex = this.images.findIndex((image, index) => index >= this.#cursorIndex && isUndecided(image));
    const undecidedIndex = laterIndex >= 0 ? laterIndex : this.images.findIndex(isUndecided);
    this.setCursor(undecidedIndex >= 0 ? undecidedIndex : this.#cursorIndex + 1);
  }

  toggleSelection(image = this.currentImage) {
    if (image && !this.#selection.delete(image)) this.#selection.add(image);
    this.render();
  }

  setSelection(images) {
    this.#selection = new Set(images);
    this.render();
  }

  scaleTiles(factor) {
    const size = parseFloat(getComputedStyle(this.#element).getPropertyValue("--tile-size")) * factor;
    this.#element.style.setProperty("--tile-size", `${Math.max(MIN_TILE_SIZE, Math.min(size, MAX_TILE_SIZE))}px`);
    this.focusCursor();
  }

  render() {
    for (const [index, image] of this.images.entries()) {
      const card = this.#element.children[index];
      card.tabIndex = index === this.#cursorIndex ? 0 : -1;
      card.ariaSelected = this.#selection.has(image);
      card.title = card.ariaLabel = [image.name, describeLabel(image)].filter(Boolean).join(". ");
      card.classList.toggle("skipped", image.is_skipped);
      const caption = createCaption(image);
      if (!caption.isEqualNode(card.lastChild)) card.lastChild.replaceWith(caption);
    }
    this.dispatchEvent(new Event("change"));
  }

  #markOnScreen(entries) {
    for (const { target, intersectionRatio } of entries) {
      const image = this.images[[...this.#element.children].indexOf(target)];
      if (image && intersectionRatio >= MIN_SEEN_FRACTION) image.wasOnScreen = true;
    }
    this.dispatchEvent(new Event("change"));
  }

  #selectRange(index) {
    const range = this.images.slice(Math.min(index, this.#cursorIndex), Math.max(index, this.#cursorIndex) + 1);
    for (const image of range) this.#selection.add(image);
  }

  #createCard(image, index, isSingle) {
    const openIcon = createElement("span", { className: "open-icon", title: "Open large", ariaHidden: true }, "⤢");
    const picture = createImage(image, isSingle ? "large" : "small");
    picture.addEventListener("load", () => {
      image.isLoaded = true;
      this.dispatchEvent(new Event("change"));
    });
    const card = createElement("div", { className: "card", role: "option" }, picture, openIcon, createCaption(image));
    this.#visibilityObserver.observe(card);
    card.onclick = (event) => {
      if (event.shiftKey) this.#selectRange(index);
      else if (event.target !== openIcon) this.toggleSelection(image);
      this.setCursor(index);
      if (event.target === openIcon || event.detail === 2) this.dispatchEvent(new Event("open"));
    };
    return card;
  }
}

export const grid = new Grid();
