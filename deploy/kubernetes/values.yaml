# What manifests.yaml is rendered from, by ./render: two replicas on your Redis or Valkey, with the
# audit log on standard output for the cluster's collector.
replicas: 2
secret: {existingSecret: tollhouse}
store: {existingSecret: tollhouse}
adminToken: {existingSecret: tollhouse}
persistence: {enabled: false}
podDisruptionBudget: {enabled: true}
discovery: {namespaces: [mcp-servers]}
config:
  auth: {api_keys: []}
  audit: {sink: stdout}
