// Writes a long audit chain, in the format of docs/audit.md, faster than calls could.

import { createHash, generateKeyPairSync, sign } from "node:crypto";
import { appendFileSync, mkdirSync } from "node:fs";
import path from "node:path";

const CHAIN = "gateway-of-the-past";
const RECORDS_IN_A_FILE = 250_000;
const STEP_MS = 100;

const { privateKey } = generateKeyPairSync("ed25519");
export const SIGNING_KEY = privateKey.export({ type: "pkcs8", format: "pem" });

/**
 * Half of the records are calls, and half their results. They end an hour ago. The first call is
 * the only one of the user `pioneer`. Returns the time in the middle.
 */
export function writeLog(auditDir, records) {
  const folder = path.join(auditDir, CHAIN);
  mkdirSync(folder, { recursive: true });
  const start = Date.now() - 3_600_000 - records * STEP_MS;
  const lines = [];
  let [seq, hash, file] = [0, "0".repeat(64), ""];
  const timeOf = (number) => new Date(start + number * STEP_MS).toISOString().replace("Z", "000Z");
  const flush = () => lines.length > 0 && appendFileSync(file, lines.splice(0).join(""));

  function add(fields) {
    seq += 1;
    const text = JSON.stringify({ v: 1, chain: CHAIN, seq, time: timeOf(seq), ...fields }).slice(
      0,
      -1,
    );
    hash = createHash("sha256")
      .update(hash + text)
      .digest("hex");
    if (lines.push(`${text},"hash":"${hash}"}\n`) === 10_000) flush();
  }
  function checkpoint(reason) {
    const message = [
      "tollhouse-checkpoint/1",
      CHAIN,
      seq + 1,
      timeOf(seq + 1),
      reason,
      1,
      hash,
    ].join("/");
    const signature = sign(null, Buffer.from(message), privateKey).toString("hex");
    add({ type: "checkpoint", reason, first: 1, prev: hash, signature });
  }

  for (let number = 0; number < records / 2; number++) {
    if (number % (RECORDS_IN_A_FILE / 2) === 0) {
      flush();
      const time = timeOf(seq + 1).replace(/[-:]|000(?=Z)/g, "");
      file = path.join(folder, `${String(seq + 1).padStart(12, "0")}-${time}.jsonl`);
      checkpoint(number === 0 ? "start" : "rotation");
    }
    const id = number.toString(16).padStart(16, "0");
    const [user, target] = [
      number === 0 ? "pioneer" : `user-${number % 200}`,
      `github/tool_${number % 50}`,
    ];
    add({
      type: "call",
      id,
      user,
      groups: ["eng"],
      client_name: "an-editor",
      address: "192.0.2.7",
      method: "tools/call",
      kind: "tool",
      target,
      upstream_version: "1.0.0",
      definition_hash: hash,
      config_hash: hash.slice(32),
      decision: "allow",
      rule: "engineers",
      verdict: "allow",
      request_bytes: 73,
      arguments: { repo: "acme/api", number },
      arguments_kept: "whole",
      arguments_digest: hash.slice(0, 32),
    });
    add({
      type: "result",
      id,
      user,
      target,
      outcome: "ok",
      duration_us: 18_000,
      response_bytes: 93,
    });
  }
  checkpoint("stop");
  flush();
  return timeOf(records / 2);
}
