version: v2
plugins:
  - local: [go, tool, -modfile=internal/tools/go.mod, protoc-gen-go]
    out: .
    opt: module=github.com/silt/silt
  - local: [go, tool, -modfile=internal/tools/go.mod, protoc-gen-connect-go]
    out: .
    opt: module=github.com/silt/silt
