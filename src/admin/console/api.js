// Requests to the admin API.

/** @import { Gets, Posts, Query } from "./answers.d.ts" */

import { bearerToken } from "./credential.js";

/** Hears `refused` when the gateway no longer takes the credential. */
export const apiEvents = new EventTarget();

export class ApiError extends Error {
  /** @param {string} message @param {number} status 0 if there was no answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @template {keyof Gets} Path
 * @param {Path} path @param {Query} [query] @param {AbortSignal} [signal]
 * @returns {Promise<Gets[Path]>}
 */
export async function get(path, query = {}, signal) {
  return (await send(`${path}?${searchOf(query)}`, { signal })).json();
}

/**
 * @template {keyof Posts} Path
 * @param {Path} path @param {object | string} input A string is JSON already.
 * @returns {Promise<Posts[Path]>}
 */
export async function post(path, input) {
  const body = typeof input === "string" ? input : JSON.stringify(input);
  return (await send(path, { method: "POST", body })).json();
}

/** Saves an answer as a file. @param {string} path @param {Query} query @param {string} name */
export async function download(path, query, name) {
  const file = await (await send(`${path}?${searchOf(query)}`, {})).blob();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(file);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  return file;
}

/** Leaves out what is empty, and repeats the name for a list. @param {Query} query */
export function searchOf(query) {
  const search = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) if (value) search.append(name, String(value));
  }
  return search;
}

/** @param {string} path @param {RequestInit} options */
async function send(path, options) {
  let response;
  try {
    const authorization = `Bearer ${await bearerToken()}`;
    const headers = { authorization, "content-type": "application/json" };
    response = await fetch(`../api/v1${path}`, { ...options, headers });
  } catch {
    options.signal?.throwIfAborted();
    throw new ApiError("The gateway does not answer.", 0);
  }
  if (response.ok) return response;
  if (response.status === 401) apiEvents.dispatchEvent(new Event("refused"));
  const { error = `the answer was HTTP ${response.status}` } = await response
    .json()
    .catch(() => ({}));
  throw new ApiError(error, response.status);
}
