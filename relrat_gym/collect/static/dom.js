// DOM helpers and keyboard shortcuts. Strings are always inserted as text nodes, never parsed as HTML.
// The scripts share globals and are not modules, because browsers do not load modules from file: URLs.

const KEY_SYMBOLS = { ArrowUp: "↑", ArrowRight: "→", ArrowDown: "↓", ArrowLeft: "←" };

/**
 * The active keyboard shortcuts, by lower-case `KeyboardEvent.key`.
 * @type {Map<string, {action: function(): void, allowsRepeat: boolean}>}
 */
const shortcuts = new Map();

/**
 * Return the first element that matches `selector`, or null.
 * @param {string} selector
 * @returns {?HTMLElement}
 */
function findElement(selector) {
  return document.querySelector(selector);
}

/**
 * Return a new element of type `tagName`, with `properties` assigned and `children` appended.
 * @param {string} tagName
 * @param {Object} properties
 * @param {...(Node|string)} children
 * @returns {HTMLElement}
 */
function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/**
 * Return a button with the text `label` that calls `onClick`.
 * @param {string} label
 * @param {?string} key - Its shortcut, as a `KeyboardEvent.key`. Ignored if that key is already bound.
 * @param {function(): void} onClick
 * @param {Object} properties - Further properties of the element.
 * @returns {HTMLButtonElement}
 */
function createButton(label, key, onClick, properties = {}) {
  const button = createElement("button", { onclick: onClick, ...properties }, label);
  if (key && !shortcuts.has(key.toLowerCase())) {
    bindShortcut(key, () => button.click());
    button.ariaKeyShortcuts = key;
    button.append(createElement("kbd", { ariaHidden: "true" }, KEY_SYMBOLS[key] ?? key));
  }
  return button;
}

/**
 * Call `action` whenever `key` is pressed, until `shortcuts` is cleared.
 * @param {string} key - A `KeyboardEvent.key`, in any case.
 * @param {function(): void} action
 * @param {{allowsRepeat: boolean}} options - Whether holding the key down repeats `action`.
 */
function bindShortcut(key, action, { allowsRepeat = false } = {}) {
  shortcuts.set(key.toLowerCase(), { action, allowsRepeat });
}

/**
 * Return whether `event` is meant for the browser or for the focused element, and not for a shortcut.
 * @param {KeyboardEvent} event
 * @returns {boolean}
 */
function isNativeKeyEvent(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const operatesControl = event.target.matches("input, audio, video") && !/^[a-z0-9]$/i.test(event.key);
  const activatesElement = event.key === "Enter" && event.target.matches("button, a, summary");
  return hasModifier || operatesControl || activatesElement;
}

/**
 * Run the shortcut that is bound to the key of `event`, if there is one.
 * @param {KeyboardEvent} event
 */
function handleKeyDown(event) {
  const shortcut = shortcuts.get(event.key.toLowerCase());
  if (!shortcut || isNativeKeyEvent(event)) return;
  event.preventDefault();
  if (!event.repeat || shortcut.allowsRepeat) shortcut.action();
}

addEventListener("keydown", handleKeyDown);
