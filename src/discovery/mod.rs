//! Labelled Kubernetes Services become upstreams.
