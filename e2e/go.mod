module meterd/e2e

go 1.26.0
