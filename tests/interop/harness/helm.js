// The chart, rendered with no cluster.

import { execFileSync } from "node:child_process";
import path from "node:path";

import { parseAllDocuments } from "yaml";

export const REPO = path.join(import.meta.dirname, "../../..");
export const CHART = path.join(REPO, "helm/tollhouse");

/** Keeps Helm from the cluster of whoever runs the tests. */
export const NO_CLUSTER = { ...process.env, KUBECONFIG: "/dev/null", KUBERNETES_SERVICE_HOST: "" };

/** Throws with Helm's message if the values are refused. */
export function render(values) {
  const args = ["template", "tollhouse", CHART, "--namespace", "gateway", "--values", "-"];
  const input = JSON.stringify(values);
  return execFileSync("helm", args, { input, env: NO_CLUSTER, encoding: "utf8", stdio: "pipe" });
}

export function objectsIn(text) {
  return parseAllDocuments(text)
    .map((document) => document.toJS())
    .filter(Boolean);
}

/** Several replicas, and each optional object. */
export const EVERYTHING = {
  publicUrl: "https://mcp.example.com",
  config: { auth: { api_keys: [] } },
  secret: { existingSecret: "keys", previousKeys: ["old-secret"] },
  store: { existingSecret: "keys" },
  adminToken: { existingSecret: "keys" },
  secretMounts: ["wiki.token"],
  persistence: { accessMode: "ReadWriteMany", storageClass: "shared" },
  discovery: { namespaces: ["red", "blue"] },
  image: { pullSecrets: ["registry"] },
  tls: { enabled: true },
  certManager: { enabled: true, issuerRef: { name: "company" } },
  ingress: { enabled: true, className: "nginx" },
  httpRoute: { enabled: true, parentRefs: [{ name: "edge" }] },
  autoscaling: { enabled: true },
  podDisruptionBudget: { enabled: true },
  serviceMonitor: { enabled: true },
  networkPolicy: {
    enabled: true,
    clientsFrom: [{ namespaceSelector: { matchLabels: { role: "edge" } } }],
    adminFrom: [{ namespaceSelector: { matchLabels: { role: "monitoring" } } }],
    egress: [{ ports: [{ port: 443 }] }],
  },
  env: [{ name: "TOLLHOUSE_LOG", value: "info" }],
  envFrom: [{ secretRef: { name: "more" } }],
  extraVolumes: [{ name: "cache", emptyDir: {} }],
  extraVolumeMounts: [{ name: "cache", mountPath: "/cache" }],
  nodeSelector: { pool: "edge" },
  tolerations: [{ operator: "Exists" }],
  podLabels: { team: "platform" },
};
