CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL); -- values are JSON

CREATE TABLE people (
    id INTEGER PRIMARY KEY,
    name TEXT UNIQUE,
    token TEXT UNIQUE NOT NULL, -- the SHA-256 digest of their cookie
    prolific_pid TEXT, study_id TEXT, session_id TEXT,
    consent TEXT NOT NULL, -- the text that they accepted
    joined REAL NOT NULL,
    excluded INTEGER NOT NULL DEFAULT 0
);

-- The options of questions: texts, media files, the clips of a query, or an agent's actions.
CREATE TABLE items (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    prompt TEXT NOT NULL DEFAULT '', -- only items of one prompt are shown together
    text TEXT, file TEXT, about TEXT, picture BLOB,
    UNIQUE (prompt, name)
);

CREATE TABLE queries (
    name TEXT PRIMARY KEY, -- the prompt of its clips
    kind TEXT NOT NULL,
    asked INTEGER NOT NULL DEFAULT 0,
    steps BLOB NOT NULL -- the query, in the format of a saved queries file
);
CREATE INDEX least_asked ON queries (asked, name);

CREATE TABLE questions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    person INTEGER NOT NULL REFERENCES people,
    kind TEXT NOT NULL,
    topic TEXT NOT NULL, -- the same for the same options in any order
    options TEXT NOT NULL, -- JSON: item ids as they were shown; or an environment's state
    state TEXT NOT NULL DEFAULT 'open', -- or answered, skipped, undone, withdrawn
    answer TEXT, -- JSON: indices into options
    seconds REAL, -- how long the question was displayed
    asked REAL NOT NULL, answered REAL
);
CREATE INDEX by_state ON questions (person, state);
CREATE INDEX by_topic ON questions (person, topic);

CREATE TABLE episodes (id INTEGER PRIMARY KEY, person INTEGER NOT NULL REFERENCES people, total REAL NOT NULL);

CREATE VIEW counted AS
SELECT questions.*, name AS rater, datetime(answered, 'unixepoch') AS time
FROM questions JOIN people ON people.id = person WHERE state = 'answered' AND NOT excluded;

-- Each study has a view called answers, which is one of the next four.
CREATE VIEW pairs AS
SELECT rater, a.name AS item_a, b.name AS item_b,
    CASE answer WHEN '0' THEN 'item_a' WHEN '1' THEN 'item_b' ELSE 'tie' END AS outcome,
    nullif(a.prompt, '') AS prompt,
    CASE WHEN a.prompt != '' THEN a.text END AS response_a, CASE WHEN b.prompt != '' THEN b.text END AS response_b,
    seconds, time
FROM counted JOIN items a ON a.id = json_extract(options, '$[0]') JOIN items b ON b.id = json_extract(options, '$[1]')
WHERE kind = 'pair' ORDER BY counted.id;

CREATE VIEW rankings AS
SELECT counted.id AS ranking, rater, name AS item, place.key + 1 AS rank, nullif(prompt, '') AS prompt,
    place.value + 1 AS shown, seconds, time
FROM counted, json_each(answer) place JOIN items ON items.id = json_extract(options, '$[' || place.value || ']')
ORDER BY 1, 4;

CREATE VIEW picks AS
SELECT counted.id AS ranking, rater, name AS item,
    CASE offer.key WHEN coalesce(json_extract(answer, '$[0]'), 0 + answer) THEN 'best'
        WHEN json_extract(answer, '$[1]') THEN 'worst' END AS choice,
    nullif(prompt, '') AS prompt, offer.key + 1 AS shown, seconds, time
FROM counted, json_each(options) offer JOIN items ON items.id = offer.value ORDER BY 1, 6;

CREATE VIEW advice AS
SELECT id, rater, json_extract(options, '$.observation') AS observation, json_extract(options, '$.action') AS action,
    0 + answer AS advice, json_extract(options, '$.episode') AS episode, seconds, time
FROM counted WHERE kind = 'advice';

-- As in an advice log, the action endorsed beats each other one, and a vetoed one (-2) loses to each.
CREATE VIEW advised_pairs AS
SELECT rater, observation || ' ' || iif(advice < 0, other.name, own.name) AS winner,
    observation || ' ' || iif(advice < 0, own.name, other.name) AS loser,
    2.0 / (SELECT count(*) FROM items) AS weight, seconds, time
FROM advice JOIN items own ON own.id = 1 + iif(advice < 0, action, advice) JOIN items other ON other.id != own.id
ORDER BY advice.id;

CREATE VIEW participants AS
SELECT people.id, name AS rater, prolific_pid, study_id, session_id, datetime(joined, 'unixepoch') AS joined, excluded,
    count(questions.id) AS answers, round(avg(seconds), 1) AS mean_seconds
FROM people LEFT JOIN questions ON person = people.id AND state = 'answered' GROUP BY people.id;

CREATE VIEW history AS
SELECT questions.id AS question, name AS rater, excluded, kind, state,
    iif(kind = 'advice', options, (
        SELECT json_group_array(items.name) FROM json_each(options) offer CROSS JOIN items ON items.id = offer.value
    )) AS shown,
    answer, seconds, datetime(answered, 'unixepoch') AS time
FROM questions JOIN people ON people.id = person ORDER BY 1;
