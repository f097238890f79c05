// Renders a participant's state, and sends their actions to a backend: online.js or offline.js.

/**
 * @typedef {Object} State
 * @property {string} status - "asking", "paused", "waiting" or "done".
 * @property {number} answered - The number of answers given.
 * @property {number} total - The number of answers required.
 * @property {?number} undo - The argument for `Backend.undoAnswer`; falsy if there is nothing to undo.
 * @property {Question} [question]
 * @property {string} [completion] - The URL to visit when done.
 * @property {string} [completionMessage] - The text to show when done.
 */

/**
 * Each function resolves to the next state, or to null if the request was rejected.
 * @typedef {Object} Backend
 * @property {function(): Promise<?State>} getState
 * @property {function(*, *, number): Promise<?State>} submitAnswer - Takes a question's id, its answer and the
 *   response time in seconds.
 * @property {function(number): Promise<?State>} undoAnswer
 */

const DEFAULT_HEADING_BY_KIND = {
  pair: "Which is better?",
  best: "Which is best?",
  "best-worst": "Which is best, and which is worst?",
  ranking: "Put these in order, best first.",
  "e-stop": "Should it be stopped? Click the last frame that you would allow.",
};
const POLL_INTERVAL_MS = 2000;

/**
 * Display `message` in the page's alert area. An empty string hides the area.
 * @param {string} message
 */
function showNotice(message) {
  findElement("#notice").textContent = message;
}

/**
 * Show the panel whose id is `panelId`, hide the other, and unbind all keyboard shortcuts.
 * @param {"start-form"|"question-panel"|null} panelId - Null hides both.
 */
function showPanel(panelId) {
  shortcuts.clear();
  for (const id of ["start-form", "question-panel"]) findElement(`#${id}`).hidden = id !== panelId;
}

/** The question panel: the progress bar, the current question, and the Skip and Undo buttons. */
class QuestionPage {
  /** @param {Backend} backend - Receives the participant's actions. */
  constructor(backend) {
    this.backend = backend;
    this.panel = findElement("#question-panel");
    this.player = null;
    this.pollTimerId = null;
    this.isRequestPending = false;
  }

  /**
   * Replace the panel's content with `state`.
   * @param {State} state
   */
  renderState(state) {
    const renderTime = performance.now();
    const submitAnswer = (answer) => {
      const seconds = (performance.now() - renderTime) / 1000;
      this.sendRequest(() => this.backend.submitAnswer(state.question.id, answer, seconds));
    };
    this.player?.pause();
    this.player = null;
    clearTimeout(this.pollTimerId);
    showPanel("question-panel");
    this.renderProgress(state);
    this.renderToolbar(state, submitAnswer);
    if (state.question) this.renderQuestion(state.question, submitAnswer);
    else if (state.status === "done") this.renderCompletion(state);
    else this.renderWaitMessage(state);
  }

  /**
   * Call `request` and render the state that it resolves to. Do nothing if another request is pending.
   * @param {function(): Promise<?State>} request
   */
  async sendRequest(request) {
    if (this.isRequestPending) return;
    this.setRequestPending(true);
    const state = await request().finally(() => this.setRequestPending(false));
    if (state) this.renderState(state);
  }

  /**
   * Store `isPending`, and expose it to assistive technology.
   * @param {boolean} isPending
   */
  setRequestPending(isPending) {
    this.isRequestPending = isPending;
    this.panel.ariaBusy = isPending;
  }

  /**
   * Update the progress bar and its label from `state`.
   * @param {State} state
   */
  renderProgress({ answered, total }) {
    findElement("#progress span").textContent = `${answered} of ${total} answered`;
    Object.assign(findElement("#progress progress"), { max: total, value: answered });
  }

  /**
   * Create the Undo button, and the Skip button if `state` has a question.
   * @param {State} state
   * @param {SubmitAnswer} submitAnswer
   */
  renderToolbar(state, submitAnswer) {
    const undoAnswer = () => this.sendRequest(() => this.backend.undoAnswer(state.undo));
    const buttons = state.question ? [createButton("Skip", "S", () => submitAnswer(null))] : [];
    buttons.push(createButton("Undo", "U", undoAnswer, { disabled: !state.undo }));
    findElement("#toolbar").replaceChildren(...buttons);
  }

  /**
   * Display `question`, whose buttons call `submitAnswer`.
   * @param {Question} question
   * @param {SubmitAnswer} submitAnswer
   */
  renderQuestion(question, submitAnswer) {
    const { kind, prompt, options, fps } = question;
    if (options[0].clip) this.startPlayer(options, fps);
    const promptElement = prompt && createElement("p", { className: "user-text prompt", dir: "auto" }, prompt);
    const viewElements = VIEW_FACTORY_BY_KIND[kind](question, submitAnswer, this.player);
    this.replaceContent(this.getHeading(question), [promptElement, ...viewElements]);
    // Advice questions have one layout, so their buttons stay under the pointer if the page does not scroll.
    if (kind !== "advice") scrollTo(0, 0);
  }

  /**
   * Play `clips` at `fps` frames per second, and let the arrow keys step through them.
   * @param {Clip[]} clips
   * @param {number} fps
   */
  startPlayer(clips, fps) {
    this.player = new ClipPlayer(clips, fps);
    bindShortcut("ArrowLeft", () => this.player.seekBy(-1), { allowsRepeat: true });
    bindShortcut("ArrowRight", () => this.player.seekBy(1), { allowsRepeat: true });
  }

  /**
   * Return the heading of `question`. The organiser's wording applies to choices between options only.
   * @param {Question} question
   * @returns {string}
   */
  getHeading({ kind, actions, action }) {
    if (kind === "advice") return `The agent's next move: ${actions[action]}`;
    if (kind === "e-stop") return DEFAULT_HEADING_BY_KIND[kind];
    return this.panel.dataset.wording || DEFAULT_HEADING_BY_KIND[kind];
  }

  /**
   * Display the final screen, with any completion link or message of `state`.
   * @param {State} state
   */
  renderCompletion({ completion, completionMessage }) {
    this.replaceContent("That is all. Thank you!", [
      completion && createElement("a", { href: completion, className: "primary" }, "Complete the study"),
      completionMessage && createElement("p", {}, completionMessage),
    ]);
    scrollTo(0, 0);
  }

  /**
   * Display why `state` has no question, and schedule a request for a newer state.
   * @param {State} state
   */
  renderWaitMessage({ status }) {
    this.pollTimerId = setTimeout(() => this.sendRequest(this.backend.getState), POLL_INTERVAL_MS);
    const heading =
      status === "paused" ? "The study is paused. Your answers are saved." : "Please wait for the next clips.";
    // Rendering the same heading again would move the focus on every poll.
    if (findElement("#question h2")?.textContent === heading) return;
    this.replaceContent(heading, []);
    scrollTo(0, 0);
  }

  /**
   * Display `heading` above `elements`, and focus it so that screen readers announce the change.
   * @param {string} heading
   * @param {Array<?HTMLElement>} elements - Falsy entries are omitted.
   */
  replaceContent(heading, elements) {
    const headingElement = createElement("h2", { tabIndex: -1 }, heading);
    findElement("#question").replaceChildren(headingElement, ...elements.filter(Boolean));
    headingElement.focus({ preventScroll: true });
  }
}
