// Polls the organiser's page, and updates its status section in place.

const STUDY_ID = document.currentScript.dataset.studyId;
const REFRESH_INTERVAL_MS = 3000;
const HTTP_GONE = 410;
const STATUS_SECTION_ID = "study-status";
const statusSection = document.getElementById(STATUS_SECTION_ID);

/**
 * Return whether the tab is visible and no button of the status section is hovered over or focused.
 * @returns {boolean}
 */
function canRefresh() {
  return !document.hidden && !statusSection.querySelector("form:hover, :focus");
}

/**
 * Replace the content of the status section with that in `html`, if it differs.
 * @param {string} html - A newer copy of this page.
 */
function replaceStatus(html) {
  const newSection = new DOMParser().parseFromString(html, "text/html").getElementById(STATUS_SECTION_ID);
  if (canRefresh() && newSection.innerHTML !== statusSection.innerHTML) {
    statusSection.replaceChildren(...newSection.childNodes);
  }
}

/** Fetch and display the status, and schedule the next refresh unless another study has this address. */
async function refreshStatus() {
  const response = canRefresh() ? await fetch(`organiser?relrat_study=${STUDY_ID}`).catch(() => null) : null;
  if (response?.status === HTTP_GONE) {
    statusSection.textContent = "This study is no longer served at this address.";
    return;
  }
  if (response?.ok) replaceStatus(await response.text());
  setTimeout(refreshStatus, REFRESH_INTERVAL_MS);
}

setTimeout(refreshStatus, REFRESH_INTERVAL_MS);
