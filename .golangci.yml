version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - gosec
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - unconvert
    - wastedassign
  settings:
    gosec:
      excludes:
        - G104 # errcheck covers unchecked errors
        - G115 # values are bounded where they are parsed
        - G304 # the operator names the files
        - G404 # request and hold ids are no secrets; keys come from crypto/rand
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      # Tests and tools hold made-up keys, and start the programs that they measure.
      - path: (_test\.go|^bench/|^guards/)
        linters: [gosec]
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
