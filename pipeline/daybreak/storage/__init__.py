"""URIs, manifests and conditional writes: the only door to disk and S3."""
