version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocritic, intrange, misspell, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    depguard:
      rules:
        library:
          list-mode: strict
          files: ["${config-path}/*.go", "!$test"]
          allow: [$gostd]
    errorlint:
      # Which error is outermost, and whether one is bare, is part of the contract.
      asserts: false
      comparison: false
    misspell:
      ignore-rules: [occurence] # as Terraform spells its field
    staticcheck:
      checks: [all, -QF1008] # naming an embedded field can be clearer
  exclusions:
    rules:
      # The comparisons call the originals' deprecated functions on purpose.
      - {path: "compare/", linters: [staticcheck], text: SA1019}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
