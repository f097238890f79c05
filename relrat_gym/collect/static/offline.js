// The backend of an exported page. Answers are kept in localStorage until they are downloaded as a CSV file.

/** @type {Question[]} */
const QUESTIONS = JSON.parse(findElement("#questions").textContent);
const EXPORT_ID = document.currentScript.dataset.exportId;

let raterName = "";
/** The answer to each of the first `QUESTIONS`, with null for a skipped one. */
let answers = [];

/** @type {Backend} */
const localBackend = {
  async getState() {
    saveAnswers();
    return buildState();
  },
  submitAnswer(questionId, answer) {
    answers.push(answer);
    return localBackend.getState();
  },
  undoAnswer() {
    answers.pop();
    return localBackend.getState();
  },
};
const page = new QuestionPage(localBackend);

/**
 * Return the localStorage key of `answers`. It names the export, since all file: URLs may share one storage.
 * @returns {string}
 */
function getStorageKey() {
  return `relrat ${EXPORT_ID} ${raterName}`;
}

/**
 * Return the stored answers of `raterName`; none if localStorage is unavailable or its entry is malformed.
 * @returns {Array}
 */
function loadAnswers() {
  try {
    return JSON.parse(localStorage.getItem(getStorageKey())) ?? [];
  } catch {
    return [];
  }
}

/** Write `answers` to localStorage, or warn the rater if that fails. */
function saveAnswers() {
  try {
    localStorage.setItem(getStorageKey(), JSON.stringify(answers));
  } catch {
    showNotice("This browser cannot keep your answers. Download them before you close the page.");
  }
}

/**
 * Return the state that follows from `answers`.
 * @returns {State}
 */
function buildState() {
  const question = QUESTIONS[answers.length];
  return {
    status: question ? "asking" : "done",
    question,
    answered: answers.filter((answer) => answer !== null).length,
    total: QUESTIONS.length,
    undo: answers.length,
    completionMessage: "Now download your answers, and send that file back.",
  };
}

/**
 * Read the rater's name, load their stored answers, and show their next question.
 * @param {SubmitEvent} event - From the start form.
 */
async function startSession(event) {
  event.preventDefault();
  raterName = event.target.rater.value.trim();
  answers = loadAnswers();
  page.renderState(await localBackend.getState());
}

/**
 * Return `text` as a quoted CSV cell. An apostrophe is prepended if a spreadsheet would run it as a formula.
 * @param {string} text
 * @returns {string}
 */
function quoteCsvCell(text) {
  const escapedText = text.replace(/^('*[=+\-@])/, "'$1").replaceAll('"', '""');
  return `"${escapedText}"`;
}

/**
 * Return the CSV line for `answer` to `question`. A chosen option is written as its letter.
 * @param {Question} question
 * @param {number|"tie"} answer
 * @returns {string}
 */
function formatCsvRow(question, answer) {
  const answerCell = question.kind === "e-stop" || answer === "tie" ? answer : OPTION_LETTERS[answer];
  return `${question.id},${quoteCsvCell(raterName)},${answerCell}\n`;
}

/** Download `answers` as a CSV file that `import_answers` reads. */
function downloadAnswers() {
  const rows = answers.flatMap((answer, index) => (answer === null ? [] : [formatCsvRow(QUESTIONS[index], answer)]));
  // The byte order mark makes Excel decode the file as UTF-8.
  const csvFile = new Blob(["\ufeffquery,rater,answer\n", ...rows], { type: "text/csv" });
  createElement("a", { href: URL.createObjectURL(csvFile), download: `answers-${raterName}.csv` }).click();
}

showPanel("start-form");
findElement("#start-form").onsubmit = startSession;
findElement("#download").onclick = downloadAnswers;
