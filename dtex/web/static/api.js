// Requests to the server. URLs are relative, so they include the token in the page's path.

const DISCONNECTED_MESSAGE =
  "dtex review is not running at this address. Every confirmed label is saved. " +
  "Start it again, and open the URL that it prints.";

async function sendRequest(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (!response || response.status === 403) throw new Error(DISCONNECTED_MESSAGE);
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

export const getJson = (path, query = {}) => sendRequest(`api/${path}?${new URLSearchParams(query)}`);

export const postJson = (path, body) =>
  sendRequest(`api/${path}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
