// The backend of a served study. Requests are retried until they succeed; the server counts an answer once.

const STUDY_ID = document.currentScript.dataset.studyId;
const PROLIFIC_PARAMETERS = ["PROLIFIC_PID", "STUDY_ID", "SESSION_ID"];
const REQUEST_TIMEOUT_MS = 20000;
const MIN_RETRY_DELAY_MS = 500;
const MAX_RETRY_DELAY_MS = 8000;
const HTTP_STATUS = { UNAUTHORIZED: 401, NOT_FOUND: 404, CONFLICT: 409, GONE: 410, TOO_MANY_REQUESTS: 429 };

/** @type {Backend} */
const serverBackend = {
  getState: () => callApi("state"),
  submitAnswer: (question, answer, seconds) => callApi("answer", { question, answer, seconds }),
  undoAnswer: (question) => callApi("undo", { question }),
};
const page = new QuestionPage(serverBackend);

/**
 * Send one request to the API route `route`.
 * @param {string} route
 * @param {Object} [body] - Sent as JSON with POST. Without it, the method is GET.
 * @returns {Promise<?{response: Response, content: Object}>} Null on a network error, a timeout or invalid JSON.
 */
async function fetchJson(route, body) {
  const query = new URLSearchParams(location.search);
  query.set("relrat_study", STUDY_ID);
  const options = { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) };
  if (body) {
    options.method = "POST";
    options.headers = { "content-type": "application/json" };
    options.body = JSON.stringify(body);
  }
  try {
    const response = await fetch(`api/${route}?${query}`, options);
    return { response, content: await response.json() };
  } catch {
    return null;
  }
}

/**
 * Call `fetchJson` with `route` and `body`, and retry with exponential backoff while the failure is transient.
 * @param {string} route
 * @param {Object} [body]
 * @returns {Promise<{response: Response, content: Object}>}
 */
async function fetchWithRetry(route, body) {
  for (let delayMs = MIN_RETRY_DELAY_MS; ; delayMs = Math.min(2 * delayMs, MAX_RETRY_DELAY_MS)) {
    const result = await fetchJson(route, body);
    const status = result?.response.status;
    if (result?.content && status < 500 && status !== HTTP_STATUS.TOO_MANY_REQUESTS) return result;
    showNotice(`${result?.content?.error ?? "No connection."} Trying again; please keep this page open.`);
    await new Promise((resolve) => setTimeout(resolve, delayMs));
  }
}

/**
 * Call the API route `route` with `body`, and display any error.
 * @param {string} route
 * @param {Object} [body]
 * @returns {Promise<?State>} Null if the request was rejected.
 */
async function callApi(route, body) {
  const { response, content } = await fetchWithRetry(route, body);
  if (response.status === HTTP_STATUS.UNAUTHORIZED) {
    showNotice("");
    showPanel("start-form");
    return null;
  }
  showNotice(content.error ?? "");
  // Another study is served at this address.
  if (response.status === HTTP_STATUS.GONE) showPanel(null);
  // Another tab has answered or replaced the question.
  const isStale = response.status === HTTP_STATUS.CONFLICT || (response.status === HTTP_STATUS.NOT_FOUND && body);
  if (isStale) return serverBackend.getState();
  return response.ok ? content : null;
}

/**
 * Register the participant with any Prolific ids in the page's URL, and show their first question.
 * @param {SubmitEvent} event - From the consent form.
 */
async function joinStudy(event) {
  event.preventDefault();
  event.submitter.disabled = true;
  const query = new URLSearchParams(location.search);
  const prolificIds = Object.fromEntries(PROLIFIC_PARAMETERS.map((name) => [name, query.get(name)]));
  const state = await callApi("join", prolificIds);
  event.submitter.disabled = false;
  if (state) page.renderState(state);
}

/** Show the current question of a returning participant. `callApi` shows a new one the consent form. */
async function resumeSession() {
  const state = await serverBackend.getState();
  if (state) page.renderState(state);
}

findElement("#start-form").onsubmit = joinStudy;
resumeSession();
