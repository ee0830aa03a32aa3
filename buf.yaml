version: v2
modules:
  - path: proto
  - path: internal/proto
lint:
  use: [STANDARD]
