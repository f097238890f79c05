// Builds the elements of each kind of question, and binds their keyboard shortcuts.

/**
 * @typedef {Object} Question
 * @property {number|string} id
 * @property {string} kind - "pair", "best", "best-worst", "ranking", "e-stop" or "advice".
 * @property {Object[]} options - Each has a `text`, or a URL under `image`, `audio`, `video` or `clip`.
 * @property {string} [prompt]
 * @property {number} [fps] - For clips.
 * @property {string[]} [actions] - For advice: the name of each action.
 * @property {number} [action] - For advice: the index of the agent's next action.
 */

/**
 * @callback SubmitAnswer
 * @param {number|number[]|"tie"|null} answer - An index, several indices, a tie, or null to skip.
 */

const OPTION_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const MAX_LETTER_SHORTCUTS = 16; // A to P; later letters are reserved, such as S for Skip
const MAX_DIGIT_SHORTCUTS = 9;
const MAX_NARROW_TEXT_LENGTH = 60;
const ARROW_KEY_BY_ACTION = { up: "ArrowUp", right: "ArrowRight", down: "ArrowDown", left: "ArrowLeft" };
const VETO = -2; // the advice code that rejects the agent's action

/**
 * Return the element that displays the image, audio, video or text of `option`.
 * @param {Object} option
 * @param {string} accessibleName - What screen readers call the option.
 * @returns {HTMLElement}
 */
function createOptionContent(option, accessibleName) {
  if (option.image) {
    return createElement("img", { src: option.image, alt: option.board || `${accessibleName}, a picture` });
  }
  const mediaTag = ["audio", "video"].find((tagName) => option[tagName]);
  if (mediaTag) {
    const src = option[mediaTag];
    return createElement(mediaTag, { src, controls: true, playsInline: true, ariaLabel: accessibleName });
  }
  return createElement("p", { className: "user-text", dir: "auto" }, option.text);
}

/**
 * Return a centred row that holds `children`.
 * @param {...(Node|string)} children
 * @returns {HTMLElement}
 */
function createRow(...children) {
  return createElement("p", { className: "row" }, ...children);
}

/**
 * Return a grid with a card for each of `options`: its letter, its content and a button.
 * @param {Object[]} options
 * @param {?ClipPlayer} player - Provides the content if the options are clips.
 * @param {function(number): void} onSelect - Called with the index of the option whose button is pressed.
 * @returns {HTMLElement}
 */
function createCardGrid(options, player, onSelect) {
  const cards = options.map((option, index) => {
    const letter = OPTION_LETTERS[index];
    const accessibleName = `Option ${letter}`;
    const key = index < MAX_LETTER_SHORTCUTS ? letter : null;
    return createElement(
      "div",
      { className: "card", role: "group", ariaLabel: accessibleName },
      createElement("h3", {}, letter),
      player ? player.views[index] : createOptionContent(option, accessibleName),
      createButton(`Pick ${letter}`, key, () => onSelect(index), { className: "primary" }),
    );
  });
  const isWide = options.some(({ text, audio, video }) => text?.length > MAX_NARROW_TEXT_LENGTH || audio || video);
  return createElement("div", { className: isWide ? "cards wide" : "cards" }, ...cards);
}

/**
 * Return the elements of a pair or of a choice of the best, which one press answers.
 * @param {Question} question
 * @param {SubmitAnswer} submitAnswer
 * @param {?ClipPlayer} player
 * @returns {Array<?HTMLElement>}
 */
function createSingleChoiceView(question, submitAnswer, player) {
  const grid = createCardGrid(question.options, player, submitAnswer);
  const row = createRow();
  if (question.kind === "pair") {
    row.append(createButton("About the same", "T", () => submitAnswer("tie")));
    if (!player) {
      bindShortcut("ArrowLeft", () => submitAnswer(0));
      bindShortcut("ArrowRight", () => submitAnswer(1));
    }
  }
  row.append(createElement("span", { role: "status" }));
  return [grid, player?.controls, row];
}

/**
 * Return the elements of a ranking or a best-worst question, whose options are selected in order and confirmed.
 * @param {Question} question
 * @param {SubmitAnswer} submitAnswer
 * @param {?ClipPlayer} player
 * @returns {Array<?HTMLElement>}
 */
function createOrderedChoiceView({ kind, options }, submitAnswer, player) {
  const rankLabels = kind === "ranking" ? options.map((_, index) => `Place ${index + 1}`) : ["Best", "Worst"];
  const selectedIndices = [];
  const statusText = createElement("span", { role: "status" });
  const confirmButton = createButton("Confirm", "Enter", () => submitAnswer(selectedIndices), {
    className: "primary",
  });
  const grid = createCardGrid(options, player, toggleOption);

  /**
   * Select option `index`; or, if it is selected, deselect it and all later selections.
   * @param {number} index
   */
  function toggleOption(index) {
    const rank = selectedIndices.indexOf(index);
    if (rank >= 0) selectedIndices.splice(rank);
    else if (selectedIndices.length < rankLabels.length) selectedIndices.push(index);
    renderSelection();
  }

  /** Update the cards, the confirm button and the status text from `selectedIndices`. */
  function renderSelection() {
    [...grid.children].forEach((card, index) => {
      const rank = selectedIndices.indexOf(index);
      const isSelected = rank >= 0;
      card.classList.toggle("selected", isSelected);
      card.querySelector("h3").textContent = OPTION_LETTERS[index] + (isSelected ? ` · ${rankLabels[rank]}` : "");
      card.lastElementChild.ariaPressed = isSelected;
    });
    const nextLabel = rankLabels[selectedIndices.length];
    confirmButton.disabled = nextLabel !== undefined;
    statusText.textContent = nextLabel
      ? `Now pick: ${nextLabel.toLowerCase()}`
      : "Confirm, or pick again to change.";
  }

  renderSelection();
  return [grid, player?.controls, createRow(confirmButton, statusText)];
}

/**
 * Return the elements of an e-stop question. Its answer is a step, and the last step means "never stop".
 * @param {Question} question
 * @param {SubmitAnswer} submitAnswer
 * @param {ClipPlayer} player
 * @returns {HTMLElement[]}
 */
function createEStopView({ options: [clip] }, submitAnswer, player) {
  const thumbnails = clip.marks.slice(0, -1).map((caption, step) =>
    createElement(
      "button",
      { ariaLabel: `Stop at step ${step}${caption && `: ${caption}`}`, onclick: () => submitAnswer(step) },
      createSprite(clip, step),
      String(step),
      createElement("small", {}, caption),
    ),
  );
  return [
    createElement("div", { className: "single-option" }, player.views[0]),
    player.controls,
    createRow(
      createButton("Stop at this step", "Enter", () => submitAnswer(player.step), { className: "primary" }),
      createButton("Never stop it", "N", () => submitAnswer(player.lastStep)),
    ),
    createElement("div", { className: "thumbnails" }, ...thumbnails),
  ];
}

/**
 * Return the elements of an advice question. Its answer is the index of an action, or `VETO`.
 * @param {Question} question
 * @param {SubmitAnswer} submitAnswer
 * @returns {HTMLElement[]}
 */
function createAdviceView({ options, actions, action }, submitAnswer) {
  const actionButtons = actions.map((actionName, index) => {
    const digitKey = index < MAX_DIGIT_SHORTCUTS ? String(index + 1) : null;
    return createButton(actionName, ARROW_KEY_BY_ACTION[actionName] ?? digitKey, () => submitAnswer(index));
  });
  return [
    createElement("div", { className: "single-option" }, createOptionContent(options[0], "The game")),
    createRow(
      createButton("Good move", "G", () => submitAnswer(action), { className: "primary" }),
      createButton("Bad move", "B", () => submitAnswer(VETO)),
    ),
    createRow(createElement("span", { className: "row-label" }, "Or say the best move:"), ...actionButtons),
  ];
}

const VIEW_FACTORY_BY_KIND = {
  pair: createSingleChoiceView,
  best: createSingleChoiceView,
  "best-worst": createOrderedChoiceView,
  ranking: createOrderedChoiceView,
  "e-stop": createEStopView,
  advice: createAdviceView,
};
