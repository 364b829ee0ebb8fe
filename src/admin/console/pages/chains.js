// Whether the audit log verifies, and whose logs it is made of.

/** @import { Chain, ChainList, Replica, Verification } from "../answers.d.ts" */
/** @import { Page } from "../parts/page.js" */

import { get, post } from "../api.js";
import { h, show } from "../parts/dom.js";
import { bytes, count, counted } from "../parts/format.js";
import { badge, notice, numberCell, problem, table, when } from "../parts/widgets.js";

const INTERVAL_MS = 10_000;
/** A log this small is verified whenever the page is opened. */
const SMALL_LOG = 32 << 20;
const MOST_NAMED = 5;

/** @param {Page} page */
export function chainStatus(page) {
  const status = h("section", { class: "chains stack", "aria-label": "Chain status" });
  let list = /** @type {ChainList | undefined} */ (undefined);
  let [isVerifying, failure] = [false, /** @type {unknown} */ (undefined)];

  async function verify() {
    if (isVerifying) return;
    [isVerifying, failure] = [true, undefined];
    render();
    const verification = await post("/audit/verify", {}).catch((error) => void (failure = error));
    if (list && verification) list.verification = verification;
    isVerifying = false;
    render();
  }
  function render() {
    if (!list) return;
    const { chains, verification } = list;
    const button = h(
      "button",
      { "aria-disabled": String(isVerifying), onclick: verify },
      isVerifying ? "Verifying…" : "Verify now",
    );
    show(
      status,
      h(
        "div",
        { class: "card" },
        h(
          "details",
          {},
          h("summary", {}, verdict(verification), h("span", {}, coverage(list))),
          table(
            "Chains",
            ["Chain", "Written by", "#Records", "#Size", "Last record", "Signed"],
            chains.map((chain) => chainRow(chain, verification)),
          ),
        ),
        button,
      ),
      failure !== undefined && problem(failure),
      warnings(list),
    );
  }

  page.loader(async (signal) => {
    const isFirst = !list;
    // Without a log, the list of records says so already.
    list = await get("/audit/chains", {}, signal).catch((error) =>
      error.status === 400 ? undefined : Promise.reject(error),
    );
    render();
    if (isFirst && list?.chains.length && sizeOf(list) < SMALL_LOG) await verify();
  }, INTERVAL_MS)();
  return status;
}

/** @param {Verification | null} verification */
function verdict(verification) {
  if (!verification) return badge("unverified", "Chain not verified yet");
  const { ok, is_complete, at } = verification;
  if (!ok) return [badge("broken", "Chain broken"), when(at)];
  return [
    is_complete ? badge("verified", "Chain verified") : badge("partial", "Verified in part"),
    when(at),
  ];
}

/** @param {ChainList} list */
function coverage(list) {
  const records = list.chains.reduce((sum, chain) => sum + lengthOf(chain), 0);
  const others = list.chains.filter(({ is_own }) => !is_own).length;
  const parts = [
    others < list.chains.length && "this replica's chain",
    others > 0 && counted(others, "other chain"),
  ];
  const whose = parts.filter(Boolean).join(" and ") || "no chain";
  return `Covers ${whose} · ${counted(records, "record")} · ${bytes(sizeOf(list))}`;
}

/** The latest are named. @param {Replica[]} replicas */
function notCovered(replicas) {
  const latest = replicas
    .toSorted((one, other) => other.seen.localeCompare(one.seen))
    .slice(0, MOST_NAMED);
  const names = latest.map(
    ({ host, chain, is_closed }) =>
      `${host ?? "an unknown host"} (${chain}${is_closed ? ", closed" : ""})`,
  );
  const rest =
    replicas.length > latest.length ? ` and ${count(replicas.length - latest.length)} more` : "";
  return notice(
    "warn",
    `Not covered: ${names.join(", ")}${rest}. These chains are on other disks, or have been deleted.`,
  );
}

/** @param {ChainList} list */
function warnings({ writes_files, is_failing, elsewhere, verification }) {
  const faults = verification?.faults ?? [];
  return [
    is_failing && notice("bad", "This replica cannot write its audit log at the moment."),
    !writes_files &&
      notice(
        "warn",
        "This replica writes its log to standard output only, so its calls are not here.",
      ),
    !elsewhere &&
      notice(
        "warn",
        "The store does not answer, so it is not known whether other replicas keep logs elsewhere.",
      ),
    elsewhere && elsewhere.length > 0 && notCovered(elsewhere),
    faults.length > 0 &&
      h(
        "ul",
        { class: "notice bad faults", "aria-label": "Faults" },
        faults.map(({ chain, seq, place, message }) =>
          h(
            "li",
            {},
            chain && h("b", {}, `Record ${seq} of ${chain}: `),
            message,
            " ",
            h("small", {}, place),
          ),
        ),
        Boolean(verification?.faults_left_out) &&
          h("li", {}, `And ${verification?.faults_left_out} more.`),
      ),
  ];
}

/** @param {Chain} chain @param {Verification | null} verification */
function chainRow(chain, verification) {
  const { chain: name, replica, is_own, written_at } = chain;
  const signed = verification?.chains.find((summary) => summary.chain === name)?.signed_through;
  const writer = name.startsWith("commands-")
    ? "commands"
    : is_own
      ? "this replica"
      : "another replica";
  return h(
    "tr",
    { "data-key": name },
    h("td", {}, h("code", {}, name)),
    h("td", {}, writer, h("small", {}, replica?.host)),
    numberCell(lengthOf(chain)),
    numberCell(bytes(chain.bytes)),
    h("td", {}, written_at ? when(written_at) : "damaged"),
    h("td", {}, signed ? `up to record ${count(signed)}` : "–"),
  );
}

/** @param {Chain} chain */
function lengthOf({ first, last }) {
  return first && last ? last - first + 1 : 0;
}

/** @param {ChainList} list */
function sizeOf({ chains }) {
  return chains.reduce((sum, chain) => sum + chain.bytes, 0);
}
