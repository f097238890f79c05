// Plays the clips of a question in sync. Each clip is a sprite sheet: one image that holds all of its frames.

/**
 * @typedef {Object} Clip
 * @property {string} clip - The URL of the sprite sheet, whose frames are in row-major order.
 * @property {number[]} size - The width and height of one frame, in pixels.
 * @property {number} columns - The number of frames in each row.
 * @property {string[]} marks - The caption of each frame, or "".
 */

const EPISODE_OVER = "episode over";
// The first and last frames are shown for this long, so that the restart of the loop is visible.
const BOUNDARY_FRAME_MS = 1000;

/**
 * Return the number of rows of frames in the sprite sheet of `clip`.
 * @param {Clip} clip
 * @returns {number}
 */
function countRows(clip) {
  return Math.ceil(clip.marks.length / clip.columns);
}

/**
 * Return an element that displays frame `step` of `clip`.
 * @param {Clip} clip
 * @param {number} step
 * @returns {HTMLElement}
 */
function createSprite(clip, step) {
  const sprite = createElement("span", { className: "sprite" });
  sprite.style.aspectRatio = clip.size.join("/");
  sprite.style.backgroundImage = `url("${clip.clip}")`;
  sprite.style.backgroundSize = `${100 * clip.columns}% ${100 * countRows(clip)}%`;
  setSpriteFrame(sprite, clip, step);
  return sprite;
}

/**
 * Make `sprite`, from `createSprite`, display frame `step` of `clip`.
 * @param {HTMLElement} sprite
 * @param {Clip} clip
 * @param {number} step
 */
function setSpriteFrame(sprite, clip, step) {
  const column = step % clip.columns;
  const row = Math.floor(step / clip.columns);
  const xPercent = (100 * column) / Math.max(clip.columns - 1, 1);
  const yPercent = (100 * row) / Math.max(countRows(clip) - 1, 1);
  sprite.style.backgroundPosition = `${xPercent}% ${yPercent}%`;
}

/**
 * Return one line that lists the captions of `clip`, without those of the padding after an episode's end.
 * @param {Clip} clip
 * @returns {string}
 */
function summarizeEvents(clip) {
  const events = clip.marks.flatMap((caption, step) => {
    const isPadding = caption === EPISODE_OVER && clip.marks[step - 1].endsWith(EPISODE_OVER);
    return caption && !isPadding ? [`step ${step}: ${caption}`] : [];
  });
  return events.join(" · ");
}

/** A looping player of several clips, with an element in `views` for each and one set of `controls`. */
class ClipPlayer {
  /**
   * Create the elements and start playing, unless the user prefers reduced motion.
   * @param {Clip[]} clips - All have the same number of frames.
   * @param {number} fps - Frames per second.
   */
  constructor(clips, fps) {
    this.clips = clips;
    this.fps = fps;
    this.lastStep = clips[0].marks.length - 1;
    this.timerId = null;
    this.sprites = clips.map((clip) => createSprite(clip, 0));
    this.captions = clips.map(() => createElement("span", { className: "caption", ariaHidden: "true" }));
    this.views = clips.map((_, index) => this.createView(index));
    this.controls = this.createControls();
    this.renderStep(0);
    if (matchMedia("(prefers-reduced-motion: reduce)").matches) this.pause();
    else this.play();
  }

  /**
   * Return the element that holds the sprite, caption and event summary of clip `index`.
   * @param {number} index
   * @returns {HTMLElement}
   */
  createView(index) {
    const properties = { className: "clip", role: "img", ariaLabel: "The clip" };
    return createElement(
      "div",
      {},
      createElement("div", properties, this.sprites[index], this.captions[index]),
      createElement("p", { className: "hint" }, summarizeEvents(this.clips[index])),
    );
  }

  /**
   * Return the element that holds the play button, the step buttons, the slider and the step counter.
   * @returns {HTMLElement}
   */
  createControls() {
    this.playButton = createElement("button", {
      className: "play-button",
      onclick: () => (this.timerId === null ? this.play() : this.pause()),
    });
    this.slider = createElement("input", {
      type: "range",
      max: this.lastStep,
      ariaLabel: "Step",
      oninput: () => this.seekTo(Number(this.slider.value)),
    });
    this.stepCounter = createElement("span", { className: "step-counter" });
    return createElement(
      "div",
      { className: "controls" },
      this.playButton,
      createElement("button", { ariaLabel: "Back one step", onclick: () => this.seekBy(-1) }, "←"),
      createElement("button", { ariaLabel: "On one step", onclick: () => this.seekBy(1) }, "→"),
      this.slider,
      this.stepCounter,
    );
  }

  /**
   * Display frame `step` of every clip, clamped to the valid range.
   * @param {number} step
   */
  renderStep(step) {
    this.step = Math.max(0, Math.min(step, this.lastStep));
    this.slider.value = this.step;
    this.stepCounter.textContent = `Step ${this.step} of ${this.lastStep}`;
    this.clips.forEach((clip, index) => {
      setSpriteFrame(this.sprites[index], clip, this.step);
      this.captions[index].textContent = clip.marks[this.step];
    });
  }

  /**
   * Pause at frame `step`.
   * @param {number} step
   */
  seekTo(step) {
    this.pause();
    this.renderStep(step);
  }

  /**
   * Pause `offset` frames after the current one.
   * @param {number} offset
   */
  seekBy(offset) {
    this.seekTo(this.step + offset);
  }

  /** Advance through the frames in a loop, until `pause` is called. */
  play() {
    this.playButton.textContent = "Pause";
    const isBoundaryFrame = this.step === 0 || this.step === this.lastStep;
    const delayMs = isBoundaryFrame ? BOUNDARY_FRAME_MS : 1000 / this.fps;
    this.timerId = setTimeout(() => {
      this.renderStep((this.step + 1) % (this.lastStep + 1));
      this.play();
    }, delayMs);
  }

  /** Stop at the current frame. */
  pause() {
    clearTimeout(this.timerId);
    this.timerId = null;
    this.playButton.textContent = "Play";
  }
}
